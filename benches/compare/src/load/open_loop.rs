//! Open-loop load: requests are scheduled at a fixed rate, independent of the responses.
//!
//! Latency is measured from the scheduled send time, so it includes the time for which a stalled
//! server delayed sending (coordinated omission).

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::Events;

use super::LoadGenerator;
use crate::connection::IO_TIMEOUT;

/// One request in every `SLOW_REQUEST_PERIOD` targets `/delayed`, whose response is delayed.
const SLOW_REQUEST_PERIOD: u32 = 100;

/// The latencies of one run, each vector in ascending order.
#[derive(Default)]
pub(crate) struct Latencies {
    pub(crate) undelayed: Vec<Duration>,
    pub(crate) delayed: Vec<Duration>,
}

impl LoadGenerator {
    /// Sends `rate` evenly spaced requests per second, round-robin over the open connections. It
    /// busy-polls, so that latencies exclude the client's wakeup time.
    pub(crate) fn run_at_rate(&mut self, rate: u32, duration: Duration) -> Result<Latencies> {
        let slow_request = self.requests.replacen(self.traffic.path, "/slow", 1);
        let (interval, connection_count) = (Duration::from_secs(1) / rate, self.clients.len());
        let request_count = duration.div_duration_f64(interval) as u32;
        let (mut idle_indices, mut is_slow) = (
            VecDeque::from_iter(0..connection_count),
            vec![false; connection_count],
        );
        let (mut events, mut latencies) = (
            Events::with_capacity(connection_count),
            Latencies::default(),
        );
        let (start, mut sent_count) = (Instant::now(), 0);
        while sent_count < request_count || idle_indices.len() < connection_count {
            let (scheduled_at, now) = (start + interval * sent_count, Instant::now());
            ensure!(
                now < scheduled_at + IO_TIMEOUT,
                "the load is more than {IO_TIMEOUT:?} behind schedule"
            );
            if let Some(index) =
                idle_indices.pop_front_if(|_| sent_count < request_count && scheduled_at <= now)
            {
                let client = &mut self.clients[index];
                client.started_at = scheduled_at;
                client.pending_responses = 1;
                is_slow[index] = sent_count % SLOW_REQUEST_PERIOD == 0;
                let request = [&self.requests, &slow_request][usize::from(is_slow[index])];
                if let Some(connection) = &mut client.connection {
                    connection.send(request.as_bytes())?;
                }
                sent_count += 1;
            }
            self.poll.poll(&mut events, Some(Duration::ZERO))?;
            for event in &events {
                let index = event.token().0;
                if self.receive(event)? {
                    let list = if is_slow[index] {
                        &mut latencies.delayed
                    } else {
                        &mut latencies.undelayed
                    };
                    list.push(self.clients[index].started_at.elapsed());
                    idle_indices.push_back(index);
                }
            }
        }
        latencies.undelayed.sort();
        latencies.delayed.sort();
        Ok(latencies)
    }
}

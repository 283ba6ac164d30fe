//! The load generator: one thread with one epoll instance, which validates every response.
//!
//! Each connection writes a batch of requests and waits for all its responses. No request is in
//! flight between method calls, so the server's CPU time during a call corresponds exactly to the
//! responses that the call counts.

mod open_loop;

use std::io::ErrorKind;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::event::Event;
use mio::{Events, Interest, Poll, Token};
use rustls::ClientConfig;

use crate::check::{ExpectedResponse, ResponseValidator};
use crate::connection::{Connection, IO_TIMEOUT};
use crate::traffic::Traffic;

/// A set of connections to one server.
pub(crate) struct LoadGenerator {
    address: SocketAddr,
    traffic: Traffic,
    tls: Option<Arc<ClientConfig>>,
    requests: String,
    expected: ExpectedResponse,
    poll: Poll,
    clients: Vec<Client>,
    buffer: Vec<u8>,
}

/// The statistics of one load run.
pub(crate) struct LoadStats {
    pub(crate) response_count: usize,
    pub(crate) elapsed: Duration,
    /// Latency from the start of a batch, including any connection setup, to its last response
    /// byte.
    pub(crate) p99: Option<Duration>,
    pub(crate) p999: Option<Duration>,
}

struct Client {
    connection: Option<Connection>,
    validator: ResponseValidator,
    pending_responses: usize,
    started_at: Instant,
}

impl LoadGenerator {
    pub(crate) fn new(
        address: SocketAddr,
        traffic: Traffic,
        tls: Option<Arc<ClientConfig>>,
        expected: ExpectedResponse,
    ) -> Result<Self> {
        Ok(Self {
            address,
            traffic,
            tls,
            requests: traffic.encode_requests(address),
            expected,
            poll: Poll::new()?,
            clients: Vec::new(),
            buffer: vec![0; 256 * 1024],
        })
    }

    /// Opens `connections` connections sequentially, so that the accept queue cannot overflow, and
    /// completes one batch on each.
    pub(crate) fn open(&mut self, connections: usize) -> Result<()> {
        for _ in 0..connections {
            self.clients.push(Client {
                connection: None,
                validator: ResponseValidator::default(),
                pending_responses: 0,
                started_at: Instant::now(),
            });
            self.start_batch(self.clients.len() - 1)?;
            self.wait_for_batches(1, Instant::now(), &mut Vec::new())?;
        }
        Ok(())
    }

    /// Sends batches continuously on every connection for `duration`, and at least one batch on
    /// each.
    pub(crate) fn saturate(&mut self, duration: Duration) -> Result<LoadStats> {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        self.run_round(start + duration, &mut latencies)?;
        Ok(self.compute_stats(start, latencies))
    }

    /// Repeats for `duration`: sends one batch on each connection, waits for the responses, and
    /// sleeps for `delay`.
    pub(crate) fn run_with_delay(
        &mut self,
        duration: Duration,
        delay: Duration,
    ) -> Result<LoadStats> {
        let (start, mut latencies) = (Instant::now(), Vec::new());
        while latencies.is_empty() || start.elapsed() < duration {
            self.run_round(start, &mut latencies)?;
            std::thread::sleep(delay);
        }
        Ok(self.compute_stats(start, latencies))
    }

    fn compute_stats(&self, start: Instant, mut latencies: Vec<Duration>) -> LoadStats {
        let (elapsed, batch_count) = (start.elapsed(), latencies.len());
        let mut get_quantile = |per_mille| {
            Some(
                *latencies
                    .select_nth_unstable(batch_count * per_mille / 1000)
                    .1,
            )
        };
        LoadStats {
            response_count: batch_count * self.traffic.pipeline,
            elapsed,
            p99: get_quantile(990),
            p999: get_quantile(999),
        }
    }

    fn run_round(&mut self, repeat_until: Instant, latencies: &mut Vec<Duration>) -> Result<()> {
        (0..self.clients.len()).try_for_each(|index| self.start_batch(index))?;
        self.wait_for_batches(self.clients.len(), repeat_until, latencies)
    }

    fn start_batch(&mut self, index: usize) -> Result<()> {
        let client = &mut self.clients[index];
        client.started_at = Instant::now();
        client.pending_responses = self.traffic.pipeline;
        let connection = match &mut client.connection {
            Some(connection) => connection,
            closed => {
                let connection = closed.insert(Connection::open(self.address, self.tls.as_ref())?);
                let registry = self.poll.registry();
                registry.register(&mut connection.socket, Token(index), Interest::READABLE)?;
                connection
            }
        };
        connection.send(self.requests.as_bytes())
    }

    /// Waits for `in_flight` batches. Until `repeat_until`, each completed batch starts another.
    fn wait_for_batches(
        &mut self,
        mut in_flight: usize,
        repeat_until: Instant,
        latencies: &mut Vec<Duration>,
    ) -> Result<()> {
        let mut events = Events::with_capacity(in_flight);
        while in_flight > 0 {
            match self.poll.poll(&mut events, Some(IO_TIMEOUT)) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }
            ensure!(
                !events.is_empty(),
                "{in_flight} connections timed out after {IO_TIMEOUT:?} without a response or EOF"
            );
            for event in &events {
                if !self.receive(event)? {
                    continue;
                }
                let (index, now) = (event.token().0, Instant::now());
                latencies.push(now - self.clients[index].started_at);
                if now < repeat_until {
                    self.start_batch(index)?;
                } else {
                    in_flight -= 1;
                }
            }
        }
        Ok(())
    }

    /// Returns whether `event` completes its connection's batch.
    fn receive(&mut self, event: &Event) -> Result<bool> {
        let client = &mut self.clients[event.token().0];
        let Some(connection) = &mut client.connection else {
            return Ok(false);
        };
        let mut response_count = 0;
        let is_eof = connection.receive(&mut self.buffer, event.is_read_closed(), |bytes| {
            response_count += client.validator.feed(bytes, &mut self.expected)?;
            Ok(())
        })?;
        let partial_count = usize::from(!client.validator.is_at_response_boundary());
        ensure!(
            response_count + partial_count <= client.pending_responses,
            "received an unsolicited response"
        );
        client.pending_responses -= response_count;
        if !is_eof {
            return Ok(self.traffic.keep_alive
                && response_count > 0
                && client.pending_responses == 0);
        }
        ensure!(
            !self.traffic.keep_alive && client.pending_responses == 0,
            "the server closed a connection prematurely"
        );
        // The server closed first, so it holds the TIME_WAIT state and the client's ephemeral port
        // is free.
        client.connection = None;
        Ok(true)
    }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;
    use crate::check::tests::VALID_RESPONSE;

    /// Runs two rounds against a mock server, and returns the second round's response count. The
    /// server accepts one connection per script, responds to each request with the script's next
    /// entry, and then closes.
    fn run_two_rounds(traffic: Traffic, scripts: &[&[&str]]) -> Result<usize> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut load = LoadGenerator::new(
            listener.local_addr()?,
            traffic,
            None,
            ExpectedResponse::from_http_body("abcd", 1),
        )?;
        thread::scope(|scope| {
            let server = scope.spawn(|| {
                let mut last = None;
                for script in scripts {
                    let (stream, _) = listener.accept().unwrap();
                    let lines = BufReader::new(&stream).lines().map_while(Result::ok);
                    for (response, _) in script.iter().zip(lines.filter(String::is_empty)) {
                        (&stream).write_all(response.as_bytes()).unwrap();
                    }
                    // An empty entry makes the server close a keep-alive connection.
                    last = (traffic.keep_alive && !script.contains(&"")).then_some(stream);
                }
                last
            });
            load.open(1)?;
            let stats = load.saturate(Duration::ZERO);
            server.join().unwrap();
            Ok(stats?.response_count)
        })
    }

    #[test]
    fn every_pipelined_response_is_counted() {
        let response_count = run_two_rounds(Traffic::new(1).pipelined(3), &[&[VALID_RESPONSE; 6]]);
        assert_eq!(response_count.unwrap(), 3);
    }

    #[test]
    fn without_keep_alive_each_request_has_its_own_connection() {
        let response_count = run_two_rounds(
            Traffic::new(1).without_keep_alive(),
            &[&[VALID_RESPONSE], &[VALID_RESPONSE]],
        );
        assert_eq!(response_count.unwrap(), 1);
    }

    #[test]
    fn invalid_unsolicited_or_missing_response_fails_the_run() {
        for (second_response, cause) in [
            (&*VALID_RESPONSE.replace("abcd", "abdc"), "body differs"),
            (&*VALID_RESPONSE.repeat(2), "unsolicited response"),
            ("", "closed a connection prematurely"),
        ] {
            let error =
                run_two_rounds(Traffic::new(1), &[&[VALID_RESPONSE, second_response]]).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }
}

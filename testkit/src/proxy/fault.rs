//! The faults, and the byte counter that triggers them.

use std::time::Duration;

/// The direction of a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From the client to the server.
    ToServer,
    /// From the server to the client.
    ToClient,
}

/// The fault that is applied to a connection or a datagram at the selected offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Forward the remaining bytes after this delay. A short delay splits a message in two.
    Delay(Duration),
    /// Forward the remaining bytes one at a time. A datagram is not affected.
    Trickle,
    /// Buffer the remaining bytes until [`resume_forwarding`](super::Proxy::resume_forwarding).
    Stall,
    /// Send a FIN at the offset, or truncate the datagram there.
    Truncate,
    /// Reset both connections, or drop the datagram.
    Reset,
}

/// Consecutive bytes that were forwarded in one direction.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The direction of the bytes.
    pub direction: Direction,
    /// The offsets of the bytes in that direction.
    pub offsets: std::ops::Range<usize>,
}

/// Counts forwarded bytes and triggers the pending fault at its offset.
#[derive(Debug, Default)]
pub(super) struct FaultInjector {
    forwarded_bytes: [usize; 2],
    pub(super) transfers: Vec<Transfer>,
    fault: Option<(Direction, usize, Fault)>,
    pub(super) is_triggered: bool,
}

impl FaultInjector {
    pub(super) fn new(direction: Direction, offset: usize, fault: Fault) -> Self {
        Self {
            fault: Some((direction, offset, fault)),
            ..Self::default()
        }
    }

    /// Returns the number of bytes that may be forwarded in `direction` before the fault.
    pub(super) fn bytes_before_fault(&self, direction: Direction) -> usize {
        match self.fault {
            Some((fault_direction, offset, _)) if fault_direction == direction => {
                offset - self.forwarded_bytes[fault_direction as usize]
            }
            _ => usize::MAX,
        }
    }

    pub(super) fn trigger_fault(&mut self) -> Option<Fault> {
        self.is_triggered = true;
        self.fault.take().map(|(_, _, fault)| fault)
    }

    pub(super) fn record_transfer(&mut self, direction: Direction, bytes: usize) {
        let forwarded_bytes = &mut self.forwarded_bytes[direction as usize];
        let offsets = *forwarded_bytes..*forwarded_bytes + bytes;
        *forwarded_bytes = offsets.end;
        match self.transfers.last_mut() {
            Some(last) if last.direction == direction => last.offsets.end = offsets.end,
            _ => self.transfers.push(Transfer { direction, offsets }),
        }
    }
}

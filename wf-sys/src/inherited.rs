//! Sockets that the parent process passed to this one.
//!
//! A descriptor survives `exec` only if `FD_CLOEXEC` is clear, and std and wf set that flag on every
//! descriptor that they open. A descriptor with the flag set therefore has an owner in this
//! process, and is never duplicated or modified.
//!
//! [`fcntl(2)`](https://man7.org/linux/man-pages/man2/fcntl.2.html)

use std::collections::btree_map::{BTreeMap, Entry};
use std::sync::{Mutex, PoisonError};

use rustix::fd::FromRawFd;
use rustix::io::fcntl_dupfd_cloexec;
use rustix::net::sockopt::socket_type;

use crate::{Errno, OwnedFd, RawFd, Result, check_libc_result};

/// A duplicate of each claimed socket, by its original descriptor number. Claiming sets
/// `FD_CLOEXEC` on the original, so a restarted server finds its socket here.
static CLAIMED_SOCKETS: Mutex<BTreeMap<RawFd, OwnedFd>> = Mutex::new(BTreeMap::new());

/// Returns a new descriptor for the inherited socket `number`.
pub(crate) fn duplicate_socket(number: RawFd) -> Result<OwnedFd> {
    let mut claimed = CLAIMED_SOCKETS
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    let socket = match claimed.entry(number) {
        Entry::Occupied(entry) => entry.into_mut(),
        Entry::Vacant(entry) => entry.insert(claim_socket(number)?),
    };
    fcntl_dupfd_cloexec(socket, 0)
}

/// Uses the raw `number`, because a `BorrowedFd` would assert that it is open.
fn claim_socket(number: RawFd) -> Result<OwnedFd> {
    let fcntl = |command, argument: libc::c_int| {
        // SAFETY: the commands used below take no pointer and close nothing.
        let result = unsafe { libc::fcntl(number, command, argument) };
        check_libc_result(result as isize)
    };
    if fcntl(libc::F_GETFD, 0)? & libc::FD_CLOEXEC as usize != 0 {
        return Err(Errno::BADF);
    }
    let duplicate = fcntl(libc::F_DUPFD_CLOEXEC, 0)?;
    // SAFETY: `duplicate` is a new descriptor with no other owner.
    let socket = unsafe { OwnedFd::from_raw_fd(duplicate as RawFd) };
    // A descriptor that is not a socket, such as stdout, must keep its flags.
    socket_type(&socket)?;
    fcntl(libc::F_SETFD, libc::FD_CLOEXEC)?;
    Ok(socket)
}

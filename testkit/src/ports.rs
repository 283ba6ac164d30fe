//! Ports for servers that cannot bind port 0.
//!
//! The kernel may assign an ephemeral port to another socket before the server binds it. These
//! ports are therefore below the ephemeral range, and the test executables of one build allocate
//! them from a shared counter file.

use std::fs::File;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::fs::FileExt;

use socket2::{Domain, Socket, Type};

const FIRST_PORT: u16 = 10_000;
const PORT_COUNT: u16 = 10_000;

/// Returns a loopback address whose port is free and is allocated to no other test.
pub fn allocate_address() -> SocketAddr {
    (0..PORT_COUNT)
        .map(|_| FIRST_PORT + allocate_index().expect("failed to update the port counter file"))
        .map(|port| SocketAddr::from((Ipv4Addr::LOCALHOST, port)))
        .find(|&address| try_bind(address).is_ok())
        .expect("no loopback port is free")
}

fn allocate_index() -> io::Result<u16> {
    let path = crate::get_profile_directory().join("next-port");
    let mut options = File::options();
    let file = options.read(true).write(true).create(true).open(path)?;
    file.lock()?;
    // An initial value derived from the process id separates the ports of two checkouts.
    let mut bytes = (std::process::id() as u16)
        .wrapping_mul(40_503)
        .to_le_bytes();
    file.read_at(&mut bytes, 0)?;
    let index = u16::from_le_bytes(bytes) % PORT_COUNT;
    file.write_all_at(&(index + 1).to_le_bytes(), 0)?;
    // Unlock explicitly: a child that another thread has forked shares the lock until its `exec`.
    file.unlock()?;
    Ok(index)
}

/// Binds without listening, because a forked child would inherit a listener and its connections.
fn try_bind(address: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&address.into())
}

//! Parses listen addresses and binds the listening sockets.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::os::fd::{OwnedFd, RawFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::{env, fs};

use wf_sys::{Errno, Socket};

use crate::{Address, Endpoint, Fault, Result, Transport};

/// The first descriptor that a service manager passes (`sd_listen_fds(3)`).
const FIRST_INHERITED_FD: RawFd = 3;

/// An address to bind, or a socket that is already bound.
///
/// An address is `host:port`, `:port` for all IPv4 addresses, `[::]:port` for both address
/// families, `udp://host:port`, `unix:/path`, or `fd:N` for an inherited descriptor. Port 0 selects
/// a free port.
#[derive(Debug)]
#[doc(alias = "ListenSource")]
pub struct Listen(Source);

#[derive(Debug)]
enum Source {
    Address(String),
    Socket(OwnedFd),
}

/// The path and inode of a Unix socket file, which is removed on drop unless another server has
/// replaced it.
pub(super) struct SocketFile(PathBuf, u64);

impl Listen {
    /// Returns the sockets that a service manager such as systemd passed to this process through
    /// `LISTEN_FDS`, in order.
    pub fn inherited() -> Vec<Self> {
        let parse_variable = |name| env::var(name).ok()?.trim().parse::<u32>().ok();
        // A parent that cannot know the PID before it spawns the process leaves `LISTEN_PID` unset.
        let is_for_this_process =
            parse_variable("LISTEN_PID").is_none_or(|id| id == std::process::id());
        let count = parse_variable("LISTEN_FDS")
            .filter(|_| is_for_this_process)
            .unwrap_or(0);
        let descriptors = (FIRST_INHERITED_FD..).take(count.min(1024) as usize);
        descriptors
            .map(|number| format!("fd:{number}").into())
            .collect()
    }

    pub(super) fn open(self, also_udp: bool) -> Result<BoundSockets> {
        match self.0 {
            Source::Address(text) => bind_with_udp(text.trim(), also_udp)
                .map_err(|error| error.context(format!("listening on {text}"))),
            Source::Socket(descriptor) => Ok((Socket::adopt(descriptor)?, None, None)),
        }
    }
}

/// The main socket, an optional UDP socket on the same port, and an optional Unix socket file.
type BoundSockets = (Socket, Option<Socket>, Option<SocketFile>);

fn bind_with_udp(text: &str, also_udp: bool) -> Result<BoundSockets> {
    let also_udp = also_udp && !text.contains("://") && !text.starts_with("fd:");
    // An ephemeral TCP port may already be in use for UDP.
    let mut remaining_retries = if text.ends_with(":0") { 32 } else { 0 };
    loop {
        let (socket, file) = bind_address(text)?;
        if !also_udp || file.is_some() {
            return Ok((socket, None, file));
        }
        match Socket::listen(&socket.local_address()?, Transport::Udp.into()) {
            Err(Errno::ADDRINUSE) if remaining_retries > 0 => remaining_retries -= 1,
            udp_socket => return Ok((socket, Some(udp_socket?), None)),
        }
    }
}

fn bind_address(text: &str) -> Result<(Socket, Option<SocketFile>)> {
    if let Some(Ok(number)) = text.strip_prefix("fd:").map(str::parse) {
        return match Socket::inherit(number) {
            Err(errno @ Errno::BADF) => Err(wf_poller::Error::from(errno).context(format_args!(
                "descriptor {number} was not inherited from the parent process"
            ))),
            result => Ok((result?, None)),
        };
    }
    let endpoint: Endpoint = match text.strip_prefix(':') {
        Some(port) => format!("{}:{port}", Ipv4Addr::UNSPECIFIED).parse()?,
        None => text.parse()?,
    };
    let target = endpoint.target();
    if target.tls {
        return Err(Fault::BadAddress { text: text.into() }.into());
    }
    if target.transport == Transport::Unix {
        return bind_unix(target.host);
    }
    // Prefer IPv4 if a name such as localhost has both families, because most clients try it.
    let addresses = (target.host, target.port).to_socket_addrs()?;
    let address = addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or(Fault::NoAddress)?;
    Ok((
        Socket::listen(&address.into(), target.transport.into())?,
        None,
    ))
}

fn bind_unix(path: &str) -> Result<(Socket, Option<SocketFile>)> {
    let address = Address::Unix(path.into());
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    // A crashed server leaves a socket file with no socket bound to it.
    if is_socket && Socket::is_stale_file(&address) {
        fs::remove_file(path)?;
    }
    let socket = Socket::listen(&address, Transport::Unix.into())?;
    let file = SocketFile(std::path::absolute(path)?, fs::metadata(path)?.ino());
    Ok((socket, Some(file)))
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::metadata(&self.0).is_ok_and(|file| file.ino() == self.1) {
            let _ = fs::remove_file(&self.0);
        }
    }
}

macro_rules! listen_from {
    ($($source:ty),+ => |$value:ident| $make:expr) => {$(
        impl From<$source> for Listen {
            fn from($value: $source) -> Self {
                Self($make)
            }
        }
    )+};
}

listen_from!(&str, &String, String, SocketAddr, &Address => |text| Source::Address(text.to_string()));
listen_from!(OwnedFd, TcpListener, UdpSocket, UnixListener => |socket| Source::Socket(Into::into(socket)));

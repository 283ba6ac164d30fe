//! The lower bound for an HTTP server on epoll: one receive and one send per batch.
//!
//! It does not parse requests, so it is correct only for a client that writes `pipeline` requests
//! in one batch and waits for their responses, which must fit in the send buffer. The responses
//! match those of a real server, except that `Date` is constant.

use std::io::{ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::SystemTime;

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token};

use crate::Result;

const LISTENER: Token = Token(usize::MAX);

pub(crate) fn serve(address: SocketAddr, body: &str, pipeline: usize) -> Result {
    let responses = format!(
        "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: {}\r\nDate: {}\r\n\r\n{body}",
        body.len(),
        httpdate::fmt_http_date(SystemTime::now()),
    )
    .repeat(pipeline);
    let mut poll = Poll::new()?;
    let mut listener = TcpListener::bind(address)?;
    poll.registry()
        .register(&mut listener, LISTENER, Interest::READABLE)?;
    let mut events = Events::with_capacity(1024);
    let mut streams_by_fd: Vec<Option<TcpStream>> = Vec::new();
    let mut input = [0; 16 * 1024];
    loop {
        match poll.poll(&mut events, None) {
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            polled => polled?,
        }
        for event in &events {
            if event.token() == LISTENER {
                accept_all(&listener, &poll, &mut streams_by_fd)?;
                continue;
            }
            let slot = &mut streams_by_fd[event.token().0];
            let Some(stream) = slot else { continue };
            let is_open = match stream.read(&mut input) {
                Ok(received) => received > 0 && stream.write_all(responses.as_bytes()).is_ok(),
                Err(error) => error.kind() == ErrorKind::WouldBlock,
            };
            if !is_open || event.is_read_closed() {
                *slot = None;
            }
        }
    }
}

fn accept_all(
    listener: &TcpListener,
    poll: &Poll,
    streams_by_fd: &mut Vec<Option<TcpStream>>,
) -> Result {
    loop {
        let (mut stream, _) = match listener.accept() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            accepted => accepted?,
        };
        stream.set_nodelay(true)?;
        let index = usize::try_from(stream.as_raw_fd())?;
        poll.registry()
            .register(&mut stream, Token(index), Interest::READABLE)?;
        streams_by_fd.resize_with(streams_by_fd.len().max(index + 1), || None);
        streams_by_fd[index] = Some(stream);
    }
}

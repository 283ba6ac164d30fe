//! A server and connections whose every byte the test controls, on blocking sockets.
//!
//! Protocol-specific operations are extension traits in each crate's tests.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::time::Duration;

use socket2::{Domain, SockRef, Socket, Type};

use crate::{TEST_TIMEOUT, wait_until};

/// A loopback listener that accepts a connection only on request.
#[derive(Debug)]
pub struct MockServer(TcpListener);

impl MockServer {
    /// Listens on a free loopback port.
    pub fn bind() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        listener.set_nonblocking(true).unwrap();
        Self(listener)
    }

    /// Returns the listening address.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap()
    }

    /// Accepts a pending connection, if there is one.
    pub fn try_accept(&self) -> Option<MockConnection> {
        self.0.accept().ok().map(|(stream, _)| stream.into())
    }

    /// Waits for a connection and accepts it.
    #[track_caller]
    pub fn accept(&self) -> MockConnection {
        let mut connection = None;
        wait_until("a client connects", || {
            connection = self.try_accept();
            connection.is_some()
        });
        connection.unwrap()
    }
}

/// One end of a connection, with buffered reads. Its methods panic on an I/O error.
#[derive(Debug)]
pub struct MockConnection<S = TcpStream>(BufReader<S>);

impl From<TcpStream> for MockConnection {
    /// Makes `stream` blocking, with `TCP_NODELAY` and [`TEST_TIMEOUT`] for reads and writes.
    fn from(stream: TcpStream) -> Self {
        stream.set_nonblocking(false).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
        stream.set_write_timeout(Some(TEST_TIMEOUT)).unwrap();
        Self::new(stream)
    }
}

impl MockConnection {
    /// Connects to the server at `address`, written as `host:port`.
    #[track_caller]
    pub fn connect(address: impl ToString) -> Self {
        TcpStream::connect(address.to_string()).unwrap().into()
    }

    /// Sends a FIN. Reading can continue.
    pub fn shutdown_write(&self) {
        self.stream().shutdown(Shutdown::Write).unwrap();
    }

    /// Closes the connection now. A drop takes effect late if another test's child process holds
    /// a copy of the socket between its `fork` and its `exec`.
    pub fn close(self) {
        self.stream().shutdown(Shutdown::Both).unwrap();
    }

    /// Closes the connection with a RST.
    pub fn reset(self) {
        let socket = SockRef::from(self.stream());
        socket.set_linger(Some(Duration::ZERO)).unwrap();
    }

    /// Returns whether a read would return immediately, with bytes, EOF or an error.
    pub fn is_readable(&self) -> bool {
        self.stream().set_nonblocking(true).unwrap();
        let peeked = self.stream().peek(&mut [0]);
        self.stream().set_nonblocking(false).unwrap();
        !self.0.buffer().is_empty()
            || !peeked.is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
    }
}

impl<S: Read + Write> MockConnection<S> {
    /// Wraps any stream, such as a TLS session or a Unix socket.
    pub fn new(stream: S) -> Self {
        Self(BufReader::new(stream))
    }

    /// Returns the underlying stream.
    pub fn stream(&self) -> &S {
        self.0.get_ref()
    }

    /// Returns the underlying stream. Panics if received bytes are still buffered.
    #[track_caller]
    pub fn into_stream(self) -> S {
        assert!(self.0.buffer().is_empty(), "buffered bytes would be lost");
        self.0.into_inner()
    }

    /// Writes all of `bytes`.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.write_all(bytes.as_ref()).unwrap();
        self
    }

    /// Reads exactly `len` bytes.
    #[track_caller]
    pub fn receive(&mut self, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        self.read_exact(&mut bytes).unwrap();
        bytes
    }

    /// Reads until EOF or a reset, and returns the bytes that arrived before it.
    #[track_caller]
    pub fn receive_to_end(&mut self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if let Err(error) = self.read_to_end(&mut bytes) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
        bytes
    }

    /// Asserts that the next bytes equal `expected`.
    #[track_caller]
    pub fn expect_bytes(&mut self, expected: impl AsRef<[u8]>) {
        let expected = expected.as_ref();
        let actual = self.receive(expected.len());
        let [actual, expected] = [&actual, expected].map(|bytes| bytes.escape_ascii().to_string());
        assert_eq!(actual, expected);
    }

    /// Asserts that the peer closes or resets the connection without sending more bytes.
    #[track_caller]
    pub fn expect_eof(&mut self) {
        assert_eq!(self.receive_to_end().escape_ascii().to_string(), "");
    }
}

impl<S: Read> Read for MockConnection<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl<S: Read> BufRead for MockConnection<S> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.0.fill_buf()
    }

    fn consume(&mut self, len: usize) {
        self.0.consume(len);
    }
}

impl<S: Write> Write for MockConnection<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.get_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.get_mut().flush()
    }
}

/// A port that refuses connections. It stays bound, so no other test can use it.
#[derive(Debug)]
pub struct RefusingAddress(Socket);

impl RefusingAddress {
    /// Binds a free loopback port without listening.
    pub fn bind() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
        socket.bind(&address.into()).unwrap();
        Self(socket)
    }

    /// Returns the bound address.
    pub fn address(&self) -> SocketAddr {
        self.0.local_addr().unwrap().as_socket().unwrap()
    }
}

/// A port whose connects never complete: a listener with a full backlog.
#[derive(Debug)]
pub struct UnresponsiveAddress {
    listener: RefusingAddress,
    _backlog_entry: TcpStream,
}

impl UnresponsiveAddress {
    /// Listens on a free loopback port and fills its backlog.
    pub fn bind() -> Self {
        let listener = RefusingAddress::bind();
        listener.0.listen(0).unwrap();
        Self {
            _backlog_entry: TcpStream::connect(listener.address()).unwrap(),
            listener,
        }
    }

    /// Returns the listening address.
    pub fn address(&self) -> SocketAddr {
        self.listener.address()
    }
}

//! A client connection over TCP or TLS.
//!
//! Requests fit in the socket's send buffer and only one batch is in flight, so writes never block.
//! `WouldBlock` on a write is an error.

use std::io::{BufRead, ErrorKind, Read, Write};
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use mio::net::TcpStream;
use rustls::client::Resumption;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore};

/// The timeout for connecting to a server and for receiving its response.
pub(crate) const IO_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) struct Connection {
    pub(crate) socket: TcpStream,
    tls: Option<Box<ClientConnection>>,
}

/// Creates a client configuration that allows only TLS 1.3, X25519 and AES-128-GCM, without
/// resumption, so that all servers perform the same work.
pub(crate) fn create_tls_config(certificate: &Path) -> Result<Arc<ClientConfig>> {
    let provider = CryptoProvider {
        cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256],
        kx_groups: vec![aws_lc_rs::kx_group::X25519],
        ..aws_lc_rs::default_provider()
    };
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate)?)?;
    let mut config = ClientConfig::builder_with_provider(provider.into())
        .with_protocol_versions(&[&rustls::version::TLS13])?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(config.into())
}

impl Connection {
    pub(crate) fn open(address: SocketAddr, tls: Option<&Arc<ClientConfig>>) -> Result<Self> {
        let socket =
            std::net::TcpStream::connect_timeout(&address, IO_TIMEOUT).context("cannot connect")?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let tls = tls.map(|config| ClientConnection::new(config.clone(), address.ip().into()));
        Ok(Self {
            socket: TcpStream::from_std(socket),
            tls: tls.transpose()?.map(Box::new),
        })
    }

    pub(crate) fn send(&mut self, bytes: &[u8]) -> Result<()> {
        match &mut self.tls {
            Some(tls) => tls.writer().write_all(bytes)?,
            None => self.socket.write_all(bytes).context("cannot send")?,
        }
        self.flush_tls()
    }

    /// Passes all received bytes to `sink`, and returns whether EOF was reached.
    ///
    /// A short read means that the receive buffer is empty. If `is_read_closed`, reading continues
    /// until EOF.
    pub(crate) fn receive(
        &mut self,
        buffer: &mut [u8],
        is_read_closed: bool,
        mut sink: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<bool> {
        loop {
            let length = match self.socket.read(buffer) {
                Ok(0) => return Ok(true),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
                read => read.context("cannot receive")?,
            };
            match &mut self.tls {
                Some(tls) => decrypt(tls, &buffer[..length], &mut sink)?,
                None => sink(&buffer[..length])?,
            }
            self.flush_tls()?;
            if length < buffer.len() && !is_read_closed {
                return Ok(false);
            }
        }
    }

    fn flush_tls(&mut self) -> Result<()> {
        while let Some(tls) = self.tls.as_mut().filter(|tls| tls.wants_write()) {
            tls.write_tls(&mut self.socket).context("cannot send")?;
        }
        Ok(())
    }
}

fn decrypt(
    tls: &mut ClientConnection,
    mut records: &[u8],
    sink: &mut impl FnMut(&[u8]) -> Result<()>,
) -> Result<()> {
    // `read_tls` returns 0 when `records` is empty or the TLS session is closed.
    while !records.is_empty() && tls.read_tls(&mut records)? > 0 {
        let mut remaining = tls.process_new_packets()?.plaintext_bytes_to_read();
        let mut reader = tls.reader();
        while remaining > 0 {
            let plaintext = reader.fill_buf()?;
            let length = plaintext.len();
            sink(plaintext)?;
            reader.consume(length);
            remaining -= length;
        }
    }
    Ok(())
}

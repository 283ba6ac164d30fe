//! Command-line options and error reporting shared by the examples.
#![allow(dead_code, reason = "each example uses a subset of this module")]

use std::path::PathBuf;
use std::process::ExitCode;

use wf::comm::server::Respond;
use wf::comm::{Listen, Server};
use wf::tls::{Identity, ServerTls};

/// Options common to all server examples.
#[derive(clap::Args)]
pub(crate) struct ServerArgs {
    /// Listen address: host:port or unix:/path. A socket in LISTEN_FDS takes precedence.
    #[arg(long, default_value = "127.0.0.1:8888")]
    pub(crate) listen: String,
    /// Number of poller threads [default: one for each CPU].
    #[arg(long)]
    pub(crate) pollers: Option<usize>,
    /// Serve TLS with this PEM certificate chain.
    #[arg(long, requires = "key")]
    cert: Option<PathBuf>,
    /// The PEM private key of --cert.
    #[arg(long, requires = "cert")]
    key: Option<PathBuf>,
}

impl ServerArgs {
    /// Builds the global runtime with `--pollers` threads. Call it before the runtime's first use.
    pub(crate) fn start_runtime(&self) -> wf::Result<()> {
        if let Some(pollers) = self.pollers {
            wf::Runtime::builder().pollers(pollers).build_global()?;
        }
        Ok(())
    }

    /// Serves until SIGINT or SIGTERM.
    pub(crate) fn run<P, H, T>(&self, mut server: Server<P, H>) -> wf::Result<()>
    where
        P: Respond<T>,
        H: AsyncFn(P::Request) -> T + Send + Sync + 'static,
        T: Send + 'static,
    {
        if let (Some(cert), Some(key)) = (&self.cert, &self.key) {
            server = server.tls(ServerTls::new(Identity::from_files(cert, key)?));
        }
        let inherited = Listen::inherited().into_iter().next();
        server.run(inherited.unwrap_or(self.listen.as_str().into()))
    }
}

/// Converts `result` to an exit code, and prints an error as one line on stderr.
pub(crate) fn to_exit_code(result: wf::Result<()>) -> ExitCode {
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

/// Returns `url`, with `http://` prepended if it has no scheme.
pub(crate) fn add_default_scheme(url: &str) -> String {
    let url = url.trim();
    // Match `:/` so that the scheme of `http:/host` is not parsed as a host.
    match url.split_once(":/") {
        Some((scheme, _)) if !scheme.contains(['/', '?', '#']) => url.into(),
        _ => format!("http://{url}"),
    }
}

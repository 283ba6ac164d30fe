//! A backend in a separate process, which can be killed and restarted.

use std::net::SocketAddr;
use std::process::{Command, Stdio};

use clap::ValueEnum;
use wf_fault_tests::{Backend, BackendKind, PEM_VARIABLE, get_pem};
use wf_testkit::{Process, allocate_address};

pub(crate) enum BackendProcess {
    External(Backend),
    /// A child process of this program that runs a wf server or the mock Kafka broker.
    Child(BackendKind, SocketAddr, Option<Process>),
}

impl BackendProcess {
    /// Returns `None` if `kind` requires an external server that is not installed.
    pub(crate) fn start(kind: BackendKind) -> Option<Self> {
        if let Some(server) = Backend::start_external(kind) {
            return Some(Self::External(server));
        }
        let mut child =
            (kind != BackendKind::PubSub).then(|| Self::Child(kind, allocate_address(), None))?;
        child.restart();
        Some(child)
    }

    pub(crate) fn name(&self) -> &'static str {
        match self {
            Self::External(Backend::Redis(_)) => "redis-server",
            Self::External(_) => "MariaDB",
            Self::Child(BackendKind::Kafka, ..) => "mock broker",
            Self::Child(..) => "wf",
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        match self {
            Self::External(server) => server.address(),
            Self::Child(_, address, _) => *address,
        }
    }

    /// Kills the process with SIGKILL.
    pub(crate) fn kill(&mut self) {
        match self {
            Self::External(Backend::Redis(server)) => server.kill(),
            Self::External(Backend::MariaDb(server)) => server.kill(),
            Self::External(_) => unreachable!("only Redis and MariaDB are external servers"),
            Self::Child(.., process) => *process = None,
        }
    }

    pub(crate) fn restart(&mut self) {
        match self {
            Self::External(Backend::Redis(server)) => server.restart(),
            Self::External(Backend::MariaDb(server)) => server.restart(),
            Self::External(_) => unreachable!("only Redis and MariaDB are external servers"),
            Self::Child(kind, address, process) => {
                let kind = kind
                    .to_possible_value()
                    .expect("every `BackendKind` has a command-line name");
                let mut command = Command::new(
                    std::env::current_exe().expect("failed to get the executable's path"),
                );
                command.args(["--serve", kind.get_name(), "--listen", &address.to_string()]);
                command.env(PEM_VARIABLE, get_pem()).stdin(Stdio::piped());
                *process = Some(Process::spawn_server(&mut command, *address));
            }
        }
    }
}

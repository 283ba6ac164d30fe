//! An HTTP gateway whose routes and upstreams come from a TOML file.
//!
//! A reload builds a new generation of routes and upstreams, and publishes it
//! atomically once nothing more can fail. A request keeps its initial generation.

mod backend;
mod config;
mod health_check;
mod routes;
mod upstream;

use std::path::PathBuf;
use std::sync::{Arc, PoisonError, RwLock};

use self::backend::Backends;
use self::config::{Config, LoadedConfig, Overrides};
use self::routes::Routes;
use crate::http::{Request, Response, Server};
use crate::settings::{SighupListener, to_toml};
use crate::{Result, Runtime};

/// A reverse proxy that is configured by a TOML file.
///
/// ```no_run
/// wf::gateway::Gateway::new("gateway.toml").run()?;
/// # Ok::<(), wf::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a gateway does nothing until it is run"]
pub struct Gateway {
    path: PathBuf,
    overrides: Overrides,
}

/// The routes and backends of one version of the file.
struct Generation {
    routes: Routes,
    backends: Backends,
}

impl Gateway {
    /// A gateway for the file at `path`.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            overrides: Overrides::default(),
        }
    }

    /// Overrides the file's `listen` with `address`, unless that is `None`.
    pub fn listen(mut self, address: impl Into<Option<String>>) -> Self {
        self.overrides.listen = address.into();
        self
    }

    /// Overrides the file's poller count and `WF_POLLERS` with `count`, unless that is `None`.
    pub fn pollers(mut self, count: impl Into<Option<usize>>) -> Self {
        self.overrides.pollers = count.into();
        self
    }

    /// Validates the file, and returns the effective settings
    /// as TOML. It starts nothing and opens no socket.
    pub fn check(&self) -> Result<String> {
        to_toml(&self.load_config()?.config)
    }

    /// Starts the default runtime, serves until SIGINT or SIGTERM, and reloads the
    /// file on SIGHUP. The result of each reload is logged through `tracing`.
    pub fn run(self) -> Result<()> {
        let hangups = SighupListener::install()?;
        let LoadedConfig {
            config,
            routes,
            document,
        } = self.load_config()?;
        let runtime = Runtime::builder().settings(config.runtime.clone());
        let runtime = runtime.pollers(config.runtime.pollers);
        runtime.with(config.compute.clone()).build_global()?;
        tracing::info!(settings = ?config.compute, "the pools will start when they are needed");
        let backends = Backends::default().rebuild(&config, &document)?;
        config.log_reloadable();
        let generation = Arc::new(CurrentGeneration(RwLock::new(Arc::new(Generation {
            routes,
            backends,
        }))));

        let shared = generation.clone();
        let server = Server::new(async move |request| shared.get().handle_request(request).await);
        let mut server = server.settings(config.server.clone());
        if let Some(tls) = &config.tls {
            server = server.tls(tls.clone());
        }
        let listen = config.listen.clone();
        let _reloading = hangups.spawn_reload_thread(move || self.reload(&config, &generation))?;
        server.run(listen)
    }

    fn load_config(&self) -> Result<LoadedConfig> {
        LoadedConfig::read(&self.path, &self.overrides)
    }

    fn reload(&self, started: &Config, generation: &CurrentGeneration) -> Result<()> {
        let LoadedConfig {
            config,
            routes,
            document,
        } = self.load_config()?;
        let restart_changes = config.list_restart_changes(started, &document)?;
        let backends = generation.get().backends.rebuild(&config, &document)?;
        if let (Some(running), Some(new)) = (&started.tls, &config.tls) {
            running.replace_from(new);
        }
        generation.set(Generation { routes, backends });
        config.log_reloadable();
        restart_changes
            .iter()
            .for_each(|change| tracing::warn!("{change}"));
        let file = self.path.display();
        tracing::info!(%file, awaiting_restart = restart_changes.len(), "reloaded the settings");
        Ok(())
    }
}

struct CurrentGeneration(RwLock<Arc<Generation>>);

impl CurrentGeneration {
    fn get(&self) -> Arc<Generation> {
        self.0
            .read()
            .unwrap_or_else(PoisonError::into_inner)
            .clone()
    }

    fn set(&self, next: Generation) {
        let mut current = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let old = std::mem::replace(&mut *current, Arc::new(next));
        // The lock is released first, so closing the old pools does not block requests.
        drop((current, old));
    }
}

impl Generation {
    async fn handle_request(&self, mut request: Request) -> Result<Response> {
        let route = self.routes.route_request(&mut request)?;
        let response = self.backends.get_proxy(&route.upstream).forward(request);
        match route.timeout {
            Some(timeout) => crate::Task::timeout(response, timeout).await,
            None => response.await,
        }
    }
}

//! A MySQL proxy that logs queries. Each client has a backend connection of its
//! own, so its transactions and variables work as they would without the proxy.

mod common;

use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Duration;

use clap::Parser;
use wf::mysql::{Client, Connection, MySql, Request, RowStream, Server};
use wf::{ClientSettings, ServerSettings};

/// Forwards queries to a database, and prints each.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The database, as mysql://user:password@host:port/database.
    #[arg(long)]
    upstream: String,
    /// The account that clients log in with.
    #[arg(long)]
    user: String,
    /// The account's password.
    #[arg(long)]
    password: String,
}

/// A client's backend connection. It is dropped with the client's, which rolls
/// back and returns it to the pool.
type Backend = Mutex<Option<Connection>>;

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    args.serve.start_runtime()?;
    // Clients apply their own timeouts.
    let query_timeout = Duration::from_secs(8 * 60 * 60);
    let settings = ClientSettings {
        timeout: query_timeout,
        // One backend connection for each client.
        max_connections: 1024,
        stream_timeout: query_timeout,
        wait_timeout: Some(Duration::from_secs(30)),
        ..ClientSettings::default()
    };
    let db = Client::with_settings(&args.upstream, settings)?;
    let account = MySql::with_account(args.user, args.password);
    let server = Server::with_protocol(account, async move |request| {
        forward_query(&db, request).await
    });
    // A client that disconnects has its query killed.
    args.serve.run(server.settings(ServerSettings {
        cancel_on_close: true,
        ..ServerSettings::default()
    }))
}

async fn forward_query(db: &Client, request: Request) -> wf::Result<RowStream> {
    let sql_prefix: String = request.sql().chars().take(500).collect();
    println!("{} {sql_prefix:?}", request.connection().peer());
    let slot = request.connection().context::<Backend>();
    let stored = slot.lock().unwrap().take();
    let mut backend = match stored {
        Some(backend) => backend,
        None => connect(db, request.login_database()).await?,
    };
    let mut query = backend.query(request.sql_bytes(), request.params());
    if request.is_prepared() {
        query = query.prepared();
    } else if request.allows_multi() {
        query = query.multi();
    }
    let rows = query.stream().await;
    *slot.lock().unwrap() = Some(backend);
    rows
}

async fn connect(db: &Client, database: &str) -> wf::Result<Connection> {
    let mut backend = db.pin().await?;
    if !database.is_empty() {
        backend
            .execute(format!("USE `{}`", database.replace('`', "``")), ())
            .await?;
    }
    Ok(backend)
}

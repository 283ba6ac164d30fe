//! A wf handler that queries PostgreSQL through sqlx, which requires tokio.
//!
//! `GET /SECONDS` runs `pg_sleep(SECONDS)`, subject to the request's deadline.

use clap::Parser;
use sqlx::PgPool;
use wf::http::{Request, Router};
use wf::{Error, Task};

/// Serves HTTP responses from PostgreSQL queries.
#[derive(Parser)]
struct Args {
    /// Database URL, such as postgres://user@127.0.0.1/database.
    url: String,
    /// Listen address.
    #[arg(long, default_value = "127.0.0.1:8888")]
    listen: String,
    /// The deadline of each request, in milliseconds.
    #[arg(long, default_value_t = 500)]
    deadline: u64,
}

async fn run_sleep_query(pool: PgPool, seconds: f64) -> sqlx::Result<String> {
    let mut transaction = pool.begin().await?;
    // Aborting the task does not cancel its query, so pass the deadline to the server as
    // `statement_timeout`.
    if let Some(remaining) = wf::deadline::remaining() {
        sqlx::query("SELECT set_config('statement_timeout', $1, true)")
            .bind((remaining.as_millis() + 1).to_string())
            .execute(&mut *transaction)
            .await?;
    }
    let text = sqlx::query_scalar("SELECT current_user || ' slept' FROM pg_sleep($1)")
        .bind(seconds)
        .fetch_one(&mut *transaction)
        .await?;
    transaction.commit().await?;
    Ok(text)
}

fn main() -> wf::Result<()> {
    let Args {
        url,
        listen,
        deadline,
    } = Args::parse();
    let pool = wf::tokio::run(async move { PgPool::connect(&url).await });
    let pool = pool.wait()?.map_err(Error::other)?;
    let handler = async move |request: Request| -> wf::Result<String> {
        let query = wf::tokio::run(run_sleep_query(pool.clone(), request.param("seconds")?));
        query.timeout(wf::ms(deadline)).await?.map_err(Error::other)
    };
    Router::new()
        .get("/{seconds}", handler)
        .server()
        .run(listen)
}

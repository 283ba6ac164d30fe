//! A small server of the MySQL protocol, with one table that never changes.

mod common;

use std::process::ExitCode;

use clap::Parser;
use wf::mysql::{
    Column, ColumnType, Columns, Done, MySql, Reply, Request, ResultSet, RowStream, Server,
    ServerError,
};

/// Serves `SELECT * FROM planets [WHERE id = N]` and `SELECT * FROM numbers LIMIT N`,
/// where N may be a parameter.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The user name of the only account.
    #[arg(long, default_value = "demo")]
    user: String,
    /// The account's password.
    #[arg(long, default_value = "demo")]
    password: String,
}

const PLANETS: [(u64, &str, f64, Option<&str>); 4] = [
    (1, "Mercury", 0.39, None),
    (2, "Venus", 0.72, None),
    (3, "Earth", 1.0, Some("Moon")),
    (4, "Mars", 1.52, Some("Phobos")),
];

fn main() -> ExitCode {
    let args = Args::parse();
    let server = Server::with_protocol(
        MySql::with_account(args.user, args.password),
        handle_request,
    );
    common::to_exit_code(
        args.serve
            .start_runtime()
            .and_then(|()| args.serve.run(server)),
    )
}

async fn handle_request(request: Request) -> wf::Result<Reply> {
    let sql = request.sql().to_lowercase().replace('=', " = ");
    let tokens: Vec<&str> = sql
        .trim()
        .trim_end_matches(';')
        .split_whitespace()
        .collect();
    let syntax_error = || ServerError::new(1064, "42000", "try SELECT * FROM planets");
    let parse_number = |token: &str| -> wf::Result<u64> {
        Ok(match token {
            "?" => request.param(0)?,
            digits => digits.parse().map_err(|_| syntax_error())?,
        })
    };
    Ok(match tokens[..] {
        ["select", "*", "from", "planets"] => select_planets(None)?.into(),
        ["select", "*", "from", "planets", "where", "id", "=", id] => {
            select_planets(Some(parse_number(id)?))?.into()
        }
        ["select", "*", "from", "numbers", "limit", count] => {
            stream_numbers(&request, parse_number(count)?).into()
        }
        // What drivers and shells send automatically.
        ["select", "@@version_comment", ..] => {
            let mut comment =
                ResultSet::new([Column::new("@@version_comment", ColumnType::VAR_STRING)]);
            comment.push(("wf",))?;
            comment.into()
        }
        ["set" | "use" | "begin" | "commit" | "rollback", ..] => Done::default().into(),
        _ => syntax_error().into(),
    })
}

fn select_planets(id_filter: Option<u64>) -> wf::Result<ResultSet> {
    let mut rows = ResultSet::new([
        Column::new("id", ColumnType::LONG),
        Column::new("name", ColumnType::VAR_STRING),
        Column::new("distance", ColumnType::DOUBLE),
        Column::new("moon", ColumnType::VAR_STRING),
    ]);
    for planet in PLANETS
        .iter()
        .filter(|planet| id_filter.is_none_or(|id| id == planet.0))
    {
        rows.push(planet)?;
    }
    Ok(rows)
}

/// Produces rows only as fast as the client reads them.
fn stream_numbers(request: &Request, count: u64) -> RowStream {
    let (sender, rows) = RowStream::channel();
    let columns = Columns::from([Column::new("n", ColumnType::LONG_LONG).unsigned()]);
    request.connection().spawn(async move {
        for start in (0..count).step_by(1000) {
            let mut batch = ResultSet::partial(columns.clone());
            (start..count)
                .take(1000)
                .try_for_each(|n| batch.push((n,)))?;
            sender.send(batch).await?;
        }
        sender.send(ResultSet::new(columns)).await
    });
    rows
}

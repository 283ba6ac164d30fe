//! Runs SQL on a MySQL or MariaDB server and prints the rows.

mod common;

use std::io::{self, BufWriter, Read, Write};
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use wf::Task;
use wf::mysql::{Client, Row, RowStream, Value};

/// Prints rows as tab-separated text, with NULL for null. A tab, newline, zero
/// byte or backslash in a value is escaped, as `mysql --batch` does it.
#[derive(Parser)]
struct Args {
    /// mysql://user:password@host:port/database, or mysqls:// for TLS.
    url: String,
    /// The SQL, or - to read it from stdin. Without parameters it may hold several statements.
    #[arg(allow_hyphen_values = true)]
    sql: String,
    /// A value for each `?`. With any, the statement is prepared.
    #[arg(allow_negative_numbers = true)]
    params: Vec<String>,
    /// The timeout for the first rows, in seconds.
    #[arg(long, default_value_t = 30)]
    timeout: u64,
}

fn main() -> ExitCode {
    // A syntax error quotes the SQL, including its line breaks.
    let join_lines =
        |error: wf::Error| wf::Error::other(error.to_string().replace(['\r', '\n'], " "));
    common::to_exit_code(run(Args::parse()).map_err(join_lines))
}

fn run(args: Args) -> wf::Result<()> {
    let mut sql = args.sql.into_bytes();
    if sql == b"-" {
        sql.clear();
        io::stdin().read_to_end(&mut sql)?;
    }
    // Some editors start a file with a byte order mark.
    let sql = sql.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&sql);
    let mut query = Client::new(&args.url)?.query(sql.trim_ascii(), &args.params);
    if args.params.is_empty() {
        query = query.multi();
    }
    let rows = query
        .stream()
        .timeout(Duration::from_secs(args.timeout))
        .wait()?;
    print_rows(rows).wait()
}

async fn print_rows(mut rows: RowStream) -> wf::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    while let Some(row) = rows.next().await? {
        print_row(row, &mut out)?;
    }
    Ok(out.flush()?)
}

fn print_row(row: Row<'_>, out: &mut impl Write) -> wf::Result<()> {
    for (index, (value, column)) in row.values()?.iter().zip(row.columns().iter()).enumerate() {
        if index > 0 {
            out.write_all(b"\t")?;
        }
        let Some(bytes) = value.as_bytes() else {
            match value {
                Value::DateTime(_) | Value::Time(_) => {
                    write!(out, "{value:.*}", column.decimals.into())?
                }
                _ => write!(out, "{value}")?,
            }
            continue;
        };
        for byte in bytes {
            out.write_all(match byte {
                b'\t' => b"\\t",
                b'\n' => b"\\n",
                b'\\' => b"\\\\",
                0 => b"\\0",
                _ => std::slice::from_ref(byte),
            })?;
        }
    }
    Ok(out.write_all(b"\n")?)
}

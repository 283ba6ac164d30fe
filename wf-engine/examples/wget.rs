//! Fetches URLs, and streams their bodies to stdout.

mod common;

use std::io::{self, ErrorKind::BrokenPipe, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use wf::http::{Client, Fetch, Method};
use wf::tls::Roots;
use wf::{ClientSettings, Error, Task};

/// Fetches the URLs sequentially, follows redirects, and streams the bodies to stdout.
#[derive(Parser)]
struct Args {
    /// The URLs to fetch. The default scheme is http.
    #[arg(required = true)]
    urls: Vec<String>,
    /// The method [default: GET, or POST with -d].
    #[arg(short = 'X', long = "request", value_parser = parse_method)]
    method: Option<Method>,
    /// A header, as "Name: value".
    #[arg(short = 'H', long = "header", value_name = "LINE")]
    headers: Vec<String>,
    /// The body to send, as a form unless -H sets a Content-Type.
    #[arg(short, long, value_name = "BODY", allow_hyphen_values = true)]
    data: Option<String>,
    /// The timeout for each URL, including its redirects and its body.
    #[arg(long, value_name = "SECS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Trust the PEM certificates in this file instead of the system's.
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
}

fn main() -> ExitCode {
    common::to_exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> wf::Result<()> {
    let mut settings = ClientSettings::default();
    if let Some(file) = &args.ca {
        settings.tls = settings.tls.roots(Roots::from_file(file)?);
    }
    let client = Client::with_settings(settings);
    for url in &args.urls {
        let download = download(build_request(&client, args, url)?);
        let is_stdout_open = match args.timeout {
            Some(limit) => download.timeout(limit).wait()?,
            None => download.wait()?,
        };
        if !is_stdout_open {
            break;
        }
    }
    Ok(())
}

fn build_request(client: &Client, args: &Args, url: &str) -> wf::Result<Fetch> {
    let default_method = args.data.as_ref().map_or(Method::GET, |_| Method::POST);
    let method = args.method.clone().unwrap_or(default_method);
    let mut fetch = client.request(method, common::add_default_scheme(url));
    let mut has_content_type = false;
    for line in &args.headers {
        let malformed = || Error::other("a header must be written as \"Name: value\"");
        let (name, value) = line.split_once(':').ok_or_else(malformed)?;
        has_content_type |= name.trim().eq_ignore_ascii_case("content-type");
        fetch = fetch.header(name.trim(), value.trim());
    }
    if let Some(data) = &args.data {
        if !has_content_type {
            fetch = fetch.header("Content-Type", "application/x-www-form-urlencoded");
        }
        fetch = fetch.body(data.clone());
    }
    Ok(fetch)
}

/// Returns whether stdout is still open. This runs on the main thread, which may block.
async fn download(fetch: Fetch) -> wf::Result<bool> {
    let mut response = fetch.await?;
    if response.status.as_u16() >= 400 {
        response = response.success()?;
    }
    let mut stdout = io::stdout();
    while let Some(chunk) = response.body.next().await? {
        match stdout.write_all(&chunk).and_then(|()| stdout.flush()) {
            // The reader, such as `head`, has closed the pipe.
            Err(error) if error.kind() == BrokenPipe => return Ok(false),
            result => result?,
        }
    }
    Ok(true)
}

fn parse_method(text: &str) -> wf::Result<Method> {
    Ok(text.to_ascii_uppercase().parse()?)
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|&seconds| seconds > 0.0);
    let limit = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    limit.ok_or("expected a number of seconds above 0")
}

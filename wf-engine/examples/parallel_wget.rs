//! Fetches URLs concurrently, as one parallel task.

mod common;

use std::cell::Cell;
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::Parser;
use wf::http::Client;
use wf::{Error, Parallel, Task};

const BAR_WIDTH: usize = 30;

/// Fetches the URLs concurrently, and prints the size or error of each, in order.
#[derive(Parser)]
struct Args {
    /// The URLs to fetch. The default scheme is http.
    #[arg(required = true)]
    urls: Vec<String>,
    /// The maximum number of concurrent requests.
    #[arg(short, long, default_value_t = 64)]
    jobs: usize,
    /// Draw the progress bar even if stderr is not a terminal.
    #[arg(long)]
    progress: bool,
}

/// The branches run on the thread that waits for them, so they share this without locks.
#[derive(Default)]
struct Progress {
    is_visible: bool,
    total: usize,
    done_count: Cell<usize>,
    bytes: Cell<usize>,
}

impl Progress {
    fn add(&self, done_count: usize, bytes: usize) {
        let previous_bytes = self.bytes.replace(self.bytes.get() + bytes);
        self.done_count.update(|count| count + done_count);
        if self.is_visible && (done_count > 0 || previous_bytes >> 20 != self.bytes.get() >> 20) {
            let (done_count, total, bytes) = (self.done_count.get(), self.total, self.bytes.get());
            let bar = "#".repeat(BAR_WIDTH * done_count / total);
            let end = if done_count == total { "\n" } else { "" };
            eprint!("\r[{bar:BAR_WIDTH$}] {done_count}/{total}, {bytes} bytes{end}");
        }
    }
}

fn main() -> ExitCode {
    common::to_exit_code(run(&Args::parse()))
}

fn run(args: &Args) -> wf::Result<()> {
    let client = Client::new();
    let progress = Progress {
        is_visible: args.progress || io::stderr().is_terminal(),
        total: args.urls.len(),
        ..Progress::default()
    };
    let branches = args.urls.iter().map(|url| async {
        let size = download(&client, url, &progress).await;
        progress.add(1, 0);
        size
    });
    let sizes = Parallel::new(branches)
        .limit(args.jobs)
        .collect_all()
        .wait()?;

    for (url, size) in args.urls.iter().zip(&sizes) {
        match size {
            Ok(size) => writeln!(io::stdout(), "{url}\t{size} bytes")?,
            Err(error) => writeln!(io::stdout(), "{url}\tfailed: {error}")?,
        }
    }
    match sizes.iter().filter(|size| size.is_err()).count() {
        0 => Ok(()),
        failed => Err(Error::other(format!("{failed} of {} failed", sizes.len()))),
    }
}

async fn download(client: &Client, url: &str, progress: &Progress) -> wf::Result<usize> {
    let mut response = client
        .get(common::add_default_scheme(url))
        .await?
        .success()?;
    let mut size = 0;
    while let Some(chunk) = response.body.next().await? {
        size += chunk.len();
        progress.add(0, chunk.len());
    }
    Ok(size)
}

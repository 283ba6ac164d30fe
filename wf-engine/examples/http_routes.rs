//! Like `http_hello`, behind a table of routes such as a service has.
//!
//! Try `curl 127.0.0.1:8888/users/42/orders/7`.

mod common;

use std::process::ExitCode;

use clap::Parser;
use wf::http::{Request, Router};

/// Responds with the same text on each of a hundred routes.
#[derive(Parser)]
struct Args {
    #[command(flatten)]
    serve: common::ServerArgs,
    /// The size of each response body.
    #[arg(long, default_value_t = 64)]
    body_bytes: usize,
}

const OWNERS: [&str; 5] = ["users", "teams", "shops", "groups", "projects"];
const RESOURCES: [&str; 5] = ["orders", "invoices", "notes", "files", "events"];

fn main() -> ExitCode {
    common::to_exit_code(run(Args::parse()))
}

fn run(args: Args) -> wf::Result<()> {
    args.serve.start_runtime()?;
    let body: &'static str = "x".repeat(args.body_bytes).leak();
    // A non-numeric id returns status 400.
    let handler = async move |request: Request| request.param::<u64>("id").map(|_| body);
    let mut router = Router::new();
    for (owners, resources) in OWNERS
        .iter()
        .flat_map(|owners| RESOURCES.map(|resources| (owners, resources)))
    {
        let collection_path = format!("/{owners}/{{id}}/{resources}");
        let item_path = format!("{collection_path}/{{item}}");
        router = router
            .get(&collection_path, handler)
            .post(&collection_path, handler)
            .get(&item_path, handler)
            .delete(&item_path, handler);
    }
    args.serve.run(router.server())
}

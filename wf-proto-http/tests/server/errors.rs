//! The errors that a handler can propagate with `?`, and the responses that they become.

use std::error::Error;
use std::io;

use wf_poller::{Context, Result};
use wf_proto_http::{Rejection, Request, Router, Status};

use crate::support::call_router;

#[test]
fn a_foreign_error_is_a_500_without_details() {
    let router = Router::new()
        .get("/json", async |_| -> Result<String> {
            Ok(serde_json::from_str("secret")?)
        })
        .get("/number", async |_| -> Result<_> {
            Ok("secret".parse::<u8>()?.to_string())
        })
        .get("/context", async |_| None::<()>.context("secret"))
        .get("/io", async |_| Err::<(), _>(io::Error::other("secret")));
    for path in ["/json", "/number", "/context", "/io"] {
        let response = call_router(&router, &format!("GET {path}"), &[], "");
        assert_eq!(
            response.status_and_text(),
            (500, "500 Internal Server Error\n")
        );
    }
}

#[test]
fn a_rejection_keeps_its_status_however_it_is_wrapped() {
    async fn parse_id(request: Request) -> Result<String, Box<dyn Error + Send + Sync>> {
        Ok(request.param::<u8>("id")?.to_string())
    }
    let reject_as_gone =
        async |_| Err::<(), _>(Rejection::new(Status::GONE, "gone")).context("secret");
    let router = Router::new()
        .get("/gone", reject_as_gone)
        .get("/{id}", parse_id);
    assert_eq!(
        call_router(&router, "GET /gone", &[], "").status_and_text(),
        (410, "gone\n")
    );
    assert_eq!(call_router(&router, "GET /x", &[], "").status, 400);
}

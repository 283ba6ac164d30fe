//! The span and metric attributes of DNS: a query's first question and its response code.

use wf_comm::observe::{Operation, Verdict};

use crate::{Message, Rcode};

pub(super) fn describe_query(query: &Message) -> Operation<'static> {
    let question = query.questions.first();
    let name = question.map(|question| question.name.to_string());
    let kind = question.and_then(|question| question.kind.name());
    Operation::dns(kind, name.unwrap_or_default())
}

/// NXDOMAIN is a valid answer, so it is not classified as a failure.
pub(super) fn classify_response(response: &Message) -> Verdict {
    let failed = !matches!(response.rcode, Rcode::NOERROR | Rcode::NXDOMAIN);
    Verdict::named(response.rcode.name().unwrap_or("error"), failed)
}

//! Labels for spans and metrics: a command's name, but never a key or an argument.

use wf_comm::observe::{Operation, Verdict};

use crate::Value;

/// Omits a malformed `name`, which may be an entire command line with a password.
pub(super) fn describe_command(name: &[u8]) -> Operation<'static> {
    Operation::database(to_label(name))
}

pub(super) fn classify_reply(reply: &Value) -> Verdict {
    let Some(error) = reply.as_error() else {
        return Verdict::OK;
    };
    let code = to_label(error.code().as_bytes()).filter(|code| code == error.code());
    Verdict::named(code.unwrap_or_else(|| "ERR".into()), true)
}

fn to_label(text: &[u8]) -> Option<String> {
    let is_allowed = |byte: &u8| byte.is_ascii_alphabetic() || b"._".contains(byte);
    let is_valid = (1..=32).contains(&text.len()) && text.iter().all(is_allowed);
    is_valid.then(|| String::from_utf8_lossy(text).to_ascii_uppercase())
}

//! Settings as serde reads them, and the gateway example that runs from them.

mod gateway;
mod gateway_security;
mod support;
mod validation;
mod values;

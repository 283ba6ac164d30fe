//! wf-uri through its public API.

mod corpora;
mod encoding;
mod invariants;
mod properties;
mod strict;
mod url;

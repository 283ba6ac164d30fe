//! Tests of wf-timer's public API.

mod cell;
mod tree;

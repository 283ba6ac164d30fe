//! Tests of the public API of flows.

mod attempts;
mod control;
mod feed;
mod graph;
mod graph_model;
mod named;
mod parallel;
mod scale;
mod series;
mod support;
mod task;
mod trace;

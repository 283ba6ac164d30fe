//! Tests of the manual. Every Markdown file in `docs/` is a page, and must be linked from the
//! README.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));

#[cfg(test)]
mod tests;

#[cfg(test)]
mod limits;

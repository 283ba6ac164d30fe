//! Tests of wf-upstream's public API.

mod limits;
mod policies;

#[cfg(feature = "runtime")]
mod background;
#[cfg(feature = "runtime")]
mod calls;
#[cfg(feature = "runtime")]
mod default_policy;
#[cfg(feature = "runtime")]
mod dns;
#[cfg(feature = "runtime")]
mod fixture;
#[cfg(feature = "runtime")]
mod health;
#[cfg(feature = "runtime")]
mod names;

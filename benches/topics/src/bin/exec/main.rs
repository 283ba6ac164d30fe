//! Compares wf-exec with its peers. Command-line arguments select cases.

mod dispatch;
mod files;
mod interfaces;
mod preemption;
mod sorts;

fn main() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    dispatch::run(&tokio);
    interfaces::run();
    preemption::run(&tokio);
    sorts::run();
    files::run(&tokio);
}

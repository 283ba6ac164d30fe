//! Fault injection and cancellation for every client, and overload for every server. Each test runs
//! in its own process.

mod cancellation;
mod cases;
mod faults;
mod fixture;
mod overload;
mod support;

macro_rules! define_tests {
    ($($name:ident: $kind:ident, $guarantee:ident, $connect:path;)+) => {$(
        mod $name {
            use crate::fixture::with_fixture;

            #[test]
            fn fault_yields_correct_response_or_network_error() {
                with_fixture(stringify!($name), crate::faults::run_all_cases);
            }

            #[test]
            fn cancelled_call_leaks_no_state() {
                with_fixture(stringify!($name), crate::cancellation::run_all_cases);
            }
        }
    )+};
}
wf_fault_tests::with_scenarios!(define_tests);

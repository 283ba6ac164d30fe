//! The runtime under a service manager's process settings: a seccomp filter and a nice value.

use wf_exec::{ExecSettings, blocking, go};
use wf_poller::spawn;
use wf_testkit::wait;

use crate::start_runtime;

fn get_nice_value() -> i32 {
    // SAFETY: the call takes no pointer.
    unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) }
}

#[test]
fn threads_spawned_by_a_poller_inherit_its_nice_value() {
    for nice in [5, -5] {
        // On Linux the nice value belongs to a thread, so other tests are unaffected.
        let thread = std::thread::spawn(move || {
            // SAFETY: the call takes no pointer.
            if unsafe { libc::setpriority(libc::PRIO_PROCESS, 0, nice) } != 0 {
                return eprintln!("skipped: nice value {nice} requires CAP_SYS_NICE");
            }
            let _runtime = start_runtime(ExecSettings::default());
            let values = wait(spawn(async {
                [
                    get_nice_value(),
                    go("nice", get_nice_value).await.unwrap(),
                    blocking(get_nice_value).await.unwrap(),
                    std::thread::spawn(get_nice_value).join().unwrap(),
                ]
            }));
            assert_eq!(values.unwrap(), [nice; 4]);
        });
        thread.join().unwrap();
    }
}

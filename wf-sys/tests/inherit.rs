//! `Socket::inherit` accepts only descriptors that the parent process passed.

use std::net::TcpListener;
use std::os::fd::{AsRawFd, OwnedFd};
use std::process::Command;
use std::{env, io};

use rustix::fs::{OFlags, fcntl_getfl};
use rustix::io::{FdFlags, fcntl_getfd};
use wf_sys::{Errno, Socket};

const ADDRESS_VARIABLE: &str = "WF_TEST_INHERITED_ADDRESS";

#[test]
fn a_descriptor_opened_by_this_process_is_rejected_and_unmodified() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for number in [listener.as_raw_fd(), -1, i32::MAX] {
        assert_eq!(Socket::inherit(number).err(), Some(Errno::BADF));
    }
    assert!(!fcntl_getfl(&listener).unwrap().contains(OFlags::NONBLOCK));
}

#[test]
fn an_inherited_descriptor_is_duplicated_repeatedly_and_closes_on_exec() {
    if let Ok(expected_address) = env::var(ADDRESS_VARIABLE) {
        for _ in 0..2 {
            let address = Socket::inherit(0).unwrap().local_address().unwrap();
            assert_eq!(address.to_string(), expected_address);
            assert_eq!(fcntl_getfd(io::stdin()), Ok(FdFlags::CLOEXEC));
        }
        return;
    }
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(ADDRESS_VARIABLE, listener.local_addr().unwrap().to_string())
        .stdin(OwnedFd::from(listener))
        .output()
        .unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(stdout.contains("1 passed"), "{stdout}");
}

//! The runtime under a seccomp filter that kills the process on an unlisted system call, as
//! systemd's `SystemCallFilter=@system-service` with `~@resources` does.

use std::collections::HashSet;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, sock_filter};
use wf_exec::fs::{self, File, Root};
use wf_exec::{ExecSettings, blocking, go};
use wf_poller::spawn;
use wf_sys::{Address, Socket, Transport};
use wf_testkit::wait;

use crate::start_runtime;

const CHILD_VARIABLE: &str = "WF_TEST_SECCOMP_CHILD";

macro_rules! system_calls {
    ($($name:ident)+) => { &[$((stringify!($name), libc::$name)),+] };
}

/// A subset of `@system-service` without `@resources` and without io_uring.
const ALLOWED_CALLS: &[(&str, libc::c_long)] = system_calls!(
    SYS_accept4 SYS_access SYS_arch_prctl SYS_bind SYS_brk SYS_clock_gettime SYS_clock_nanosleep
    SYS_clone SYS_clone3 SYS_close SYS_connect SYS_epoll_create1 SYS_epoll_ctl SYS_epoll_pwait
    SYS_epoll_wait SYS_eventfd2 SYS_execve SYS_exit SYS_exit_group SYS_fcntl SYS_fdatasync
    SYS_fstat SYS_fstatfs SYS_fsync SYS_futex SYS_getcwd SYS_getdents64 SYS_getpid SYS_getrandom
    SYS_getsockname SYS_getsockopt SYS_gettid SYS_ioctl SYS_listen SYS_lseek SYS_lstat SYS_madvise
    SYS_mkdir SYS_mmap SYS_mprotect SYS_mremap SYS_munmap SYS_newfstatat SYS_open SYS_openat
    SYS_openat2 SYS_poll SYS_ppoll SYS_prctl SYS_pread64 SYS_preadv SYS_preadv2 SYS_prlimit64
    SYS_pwritev SYS_read SYS_readlink SYS_recvfrom SYS_rseq SYS_rt_sigaction SYS_rt_sigprocmask
    SYS_rt_sigreturn SYS_sched_getaffinity SYS_sched_yield SYS_sendfile SYS_sendmsg SYS_sendto
    SYS_set_robust_list SYS_set_tid_address SYS_setsockopt SYS_shutdown SYS_sigaltstack SYS_socket
    SYS_stat SYS_statx SYS_timerfd_create SYS_timerfd_settime SYS_uname SYS_unlinkat SYS_write
    SYS_writev
);

fn build_filter() -> Vec<sock_filter> {
    let instruction = |code: u32, skip_if_false, k| sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    // The system call number is at offset 0 of `seccomp_data`.
    let mut filter = vec![instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &(_, number) in ALLOWED_CALLS {
        filter.push(instruction(BPF_JMP | BPF_JEQ, 1, number as u32));
        filter.push(instruction(BPF_RET, 0, libc::SECCOMP_RET_ALLOW));
    }
    filter.push(instruction(BPF_RET, 0, libc::SECCOMP_RET_KILL_PROCESS));
    filter
}

fn install_filter(filter: &mut [sock_filter]) -> io::Result<()> {
    let program = libc::sock_fprog {
        len: filter.len() as u16,
        filter: filter.as_mut_ptr(),
    };
    // SAFETY: the call takes no pointer.
    let failed = unsafe { libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_u64, 0_u64, 0_u64, 0_u64) } != 0
        // SAFETY: `program` points to `len` instructions, which the kernel copies.
        || unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } != 0;
    if failed {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}

/// Runs every operation that has an optional system call.
async fn run_workload() {
    assert_eq!(go("seccomp", || 1).await.unwrap(), 1);
    assert_eq!(blocking(|| 2).await.unwrap(), 2);
    wf_sys::raise_descriptor_limit().unwrap();
    wf_sys::raise_malloc_trim_threshold();

    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("data");
    for len in [20_000, 300_000] {
        let data = vec![7; len];
        let file = File::create(&path).await.unwrap();
        file.write_at(0, data.clone()).await.unwrap();
        file.sync_data().await.unwrap();
        assert!(!file.is_cached(0, len), "cachestat must be skipped");
        assert!(file.read_at(0, len).await.unwrap() == data);
        // The second read finds the file system in the cache of local devices.
        for _ in 0..2 {
            assert!(fs::read(&path).await.unwrap() == data);
        }
    }
    let root = Root::new(directory.path()).unwrap();
    assert_eq!(root.open("data").await.unwrap().metadata.len(), 300_000);

    let address = Address::Ip("127.0.0.1:0".parse().unwrap());
    let listener = Socket::listen(&address, Transport::Stream).unwrap();
    Socket::connect(&listener.local_address().unwrap(), Transport::Stream).unwrap();
}

#[test]
fn the_runtime_runs_under_a_system_service_filter() {
    if env::var_os(CHILD_VARIABLE).is_some() {
        let _runtime = start_runtime(ExecSettings::default());
        return wait(spawn(run_workload())).unwrap();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let test_name = std::thread::current().name().unwrap().to_owned();
    child.args(["--exact", &test_name]).env(CHILD_VARIABLE, "1");
    let mut filter = build_filter();
    // SAFETY: `install_filter` only makes system calls, so it is async-signal-safe.
    unsafe { child.pre_exec(move || install_filter(&mut filter)) };
    let output = child.output().unwrap();
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{}: {stdout}", output.status);
    assert!(stdout.contains("1 passed"), "{stdout}");
}

/// Expands a set such as `@resources`, with its nested sets, through `systemd-analyze`.
fn expand_call_set(name: &str) -> Option<HashSet<String>> {
    let mut command = wf_testkit::find_program("systemd-analyze")?;
    let output = command.args(["syscall-filter", name]).output().unwrap();
    let mut calls = HashSet::new();
    for line in String::from_utf8(output.stdout).unwrap().lines().skip(1) {
        let entry = line.trim();
        if entry.starts_with('@') {
            calls.extend(expand_call_set(entry)?);
        } else {
            calls.insert(format!("SYS_{entry}"));
        }
    }
    Some(calls)
}

#[test]
fn the_test_filter_allows_nothing_that_systemd_denies() {
    let [Some(allowed), Some(denied)] = ["@system-service", "@resources"].map(expand_call_set)
    else {
        return;
    };
    assert!(denied.contains("SYS_sched_setattr"));
    for &(name, _) in ALLOWED_CALLS {
        assert!(allowed.contains(name) && !denied.contains(name), "{name}");
    }
}

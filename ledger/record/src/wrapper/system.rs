//! The wrapper's system calls.
#![allow(
    unsafe_code,
    reason = "signal dispositions, masks and sessions have no safe interface"
)]

use std::mem::MaybeUninit;
use std::os::unix::process::CommandExt;
use std::process::Command;

/// Whether this process was started with `signal` ignored.
pub(super) fn is_ignored(signal: i32) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action, the call only fills `action`, which is valid when zeroed.
    unsafe {
        libc::sigaction(signal, std::ptr::null(), action.as_mut_ptr()) == 0
            && action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

/// Makes `kill -9` of `ledger` end the command too, as it would have with no wrapper. Only Linux can.
pub(super) fn end_with_parent(command: &mut Command) {
    #[cfg(target_os = "linux")]
    {
        use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
        let parent = getpid();
        let in_child = move || {
            set_parent_process_death_signal(Some(Signal::KILL))?;
            if getppid() == Some(parent) {
                Ok(())
            } else {
                Err(rustix::io::Errno::SRCH.into())
            }
        };
        // SAFETY: between fork and exec, this makes two system calls and neither allocates nor locks.
        unsafe { command.pre_exec(in_child) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = command;
}

/// Starts the command with every signal blocked, so that those sent to it stay pending.
pub(super) fn block_signals(command: &mut Command) {
    let in_child = || {
        let mut all = MaybeUninit::<libc::sigset_t>::zeroed();
        // SAFETY: `all` is valid for writing, and is filled before it is read.
        unsafe {
            libc::sigfillset(all.as_mut_ptr());
            libc::sigprocmask(libc::SIG_BLOCK, all.as_ptr(), std::ptr::null_mut());
        }
        Ok(())
    };
    // SAFETY: both calls are async-signal-safe.
    unsafe { command.pre_exec(in_child) };
}

/// Whether process `pid` is in this one's session. In a container that may be session 0, which rustix cannot name.
pub(super) fn is_in_our_session(pid: i32) -> bool {
    // SAFETY: the call takes and gives plain numbers.
    unsafe { libc::getsid(pid) == libc::getsid(0) }
}

/// Whether the keys of a terminal signal this process.
pub(super) fn is_in_foreground() -> bool {
    let group = |terminal| rustix::termios::tcgetpgrp(terminal).ok();
    std::fs::File::open("/dev/tty").ok().and_then(group) == Some(rustix::process::getpgrp())
}

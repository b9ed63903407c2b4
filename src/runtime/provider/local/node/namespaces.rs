//! The sandbox's private user, mount, network and PID namespaces.

use std::fs;
use std::io;

use nix::mount::{MsFlags, mount};
use nix::sched::{CloneFlags, unshare};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::Signal;
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork, getegid, geteuid};
use tokio::process::Command;

use crate::model::error::{Context, Error, Result};

const WAY_OUT: &str = "allow user namespaces (on Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0; \
    elsewhere see the sysctl user.max_user_namespaces, or the container's seccomp profile), or use --provider kind, \
    or pass --no-controller";

/// Makes the user root of new namespaces, with no more power over the host than before.
pub fn enter_namespaces() -> Result<()> {
    let user = geteuid();
    let group = getegid();
    let enter = || {
        unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNET | CloneFlags::CLONE_NEWPID)?;
        fs::write("/proc/self/setgroups", "deny")?;
        fs::write("/proc/self/uid_map", format!("0 {user} 1"))?;
        fs::write("/proc/self/gid_map", format!("0 {group} 1"))?;
        private_mounts()
    };
    enter().map_err(|error| {
        Error::environment(format!("the local provider needs user namespaces, which are off here ({error})"))
            .help(WAY_OUT)
    })
}

/// From here on, this process's mounts are seen by no other.
pub fn private_mounts() -> io::Result<()> {
    unshare(CloneFlags::CLONE_NEWNS)?;
    Ok(mount(None::<&str>, "/", None::<&str>, MsFlags::MS_REC | MsFlags::MS_PRIVATE, None::<&str>)?)
}

/// Goes on as process 1 of the new PID namespace, whose end makes the kernel end every other process in it. The
/// original process only waits, and so holds the sandbox's lock until the last of them is gone.
#[allow(unsafe_code)]
pub fn become_init() -> Result<()> {
    // SAFETY: the process has one thread, or `enter_namespaces` would have failed.
    match unsafe { fork() }.or_environment("cannot enter the PID namespace")? {
        ForkResult::Child => set_pdeathsig(Signal::SIGKILL).or_environment("cannot follow the supervisor"),
        ForkResult::Parent { child } => std::process::exit(i32::from(waitpid(child, None).is_err())),
    }
}

/// Has the kernel kill the child when the supervisor ends. A sandbox with no controller has no PID namespace for that.
#[allow(unsafe_code)]
pub fn end_with_parent(command: &mut Command) {
    // SAFETY: `prctl` is a single system call, which allocates nothing and takes no lock.
    unsafe { command.pre_exec(|| Ok(set_pdeathsig(Signal::SIGKILL)?)) };
}

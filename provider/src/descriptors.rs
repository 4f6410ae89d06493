//! The limit on open files. Each peer costs a socket on every tcp rail, and the usual soft limit
//! of 1024 would be spent at a few hundred ranks.

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use plait_config::launcher;

use crate::setup;

/// Some programs close every possible descriptor before they start another.
const ENOUGH: u64 = 1 << 17;

pub fn raise_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(hard.min(ENOUGH)), hard);
    }
}

/// Providers do not say why they cannot connect, and the peer then just seems silent.
pub fn tell_of_shortage() {
    if let Err(Errno::EMFILE | Errno::ENFILE) = EventFd::from_flags(EfdFlags::EFD_CLOEXEC) {
        let (pid, host) = (std::process::id(), launcher::host_name());
        setup::alert_once(format!(
            "pid {pid} ({host}) has too many open files, and cannot meet new peers; raise ulimit -n"
        ));
    }
}

//! Sockets that a tcp provider has accepted, and forgets when its endpoint closes.
//!
//! One that has sent nothing yet stays open, in its domain's epoll set, and points at the freed
//! listener (`xnet_pep_close`). So that domain is never polled again, and the sockets are closed here.

use std::net::SocketAddr;
use std::os::fd::RawFd;
use std::path::PathBuf;

use nix::sys::socket::{SockaddrStorage, getsockname};

/// Closes, when it drops, those of a listener's sockets that are still open.
#[derive(Default)]
pub struct Orphans {
    /// Each with its name in `/proc`, which has its inode: its number may be used again.
    accepted: Vec<(RawFd, PathBuf)>,
}

impl Orphans {
    /// To be called while the listener is open, so that nothing else has its address.
    pub fn of(listener: SocketAddr) -> Self {
        let listener = SockaddrStorage::from(listener);
        let is_accepted = |fd: &RawFd| getsockname(*fd) == Ok(listener);
        let files = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
        let numbers = files.filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok());
        let named = numbers.filter_map(|fd| Some((fd, is_accepted(&fd).then(|| name_of(fd))??)));
        Self {
            accepted: named.collect(),
        }
    }
}

impl Drop for Orphans {
    fn drop(&mut self) {
        for (fd, name) in &self.accepted {
            if name_of(*fd).as_ref() == Some(name) {
                let _ = nix::unistd::close(*fd);
            }
        }
    }
}

fn name_of(fd: RawFd) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()
}

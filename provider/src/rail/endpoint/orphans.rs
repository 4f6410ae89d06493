//! Sockets that a tcp provider has accepted, and forgets when its endpoint closes.
//!
//! One that has sent nothing yet stays open, in its domain's epoll set, and points at the freed
//! listener (`xnet_pep_close`). So that domain is never polled again, and the sockets are closed here.

use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, RawFd};
use std::path::PathBuf;

use socket2::{SockRef, Type};

/// A descriptor with its name in `/proc`, which has its inode: the number may be used again.
type OpenSocket = (RawFd, PathBuf);

/// Closes, when it drops, those of a listener's sockets that are still open.
pub struct Orphans {
    listener: SocketAddr,
    search: Search,
    /// The listener, and connections that somebody else made from its port before.
    older: Vec<OpenSocket>,
    accepted: Vec<OpenSocket>,
}

/// Where a listener's sockets are looked for.
enum Search {
    /// In the epoll set that holds the listener.
    Set(RawFd),
    /// Among all descriptors. A process with many endpoints would pay for that quadratically.
    Process,
}

impl Orphans {
    /// For a listener that has accepted nothing yet. `waited_on` are its provider's descriptors,
    /// which must stay open until [`Self::note_accepted`].
    pub fn of(listener: SocketAddr, waited_on: &[RawFd]) -> Self {
        let mut sets = waited_on.iter().map(|&fd| Search::Set(fd));
        let search = sets
            .find(|set| !set.sockets_at(listener).is_empty())
            .unwrap_or(Search::Process);
        Self {
            listener,
            older: search.sockets_at(listener),
            search,
            accepted: Vec::new(),
        }
    }

    /// To be called just before the listener closes, while nothing else can take its address.
    pub fn note_accepted(&mut self) {
        self.accepted = self.search.sockets_at(self.listener);
        self.accepted.retain(|socket| !self.older.contains(socket));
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

impl Search {
    fn sockets_at(&self, address: SocketAddr) -> Vec<OpenSocket> {
        let numbers = self.descriptors().into_iter();
        let there = numbers.filter(|&fd| is_stream_at(fd, address));
        there.filter_map(|fd| Some((fd, name_of(fd)?))).collect()
    }

    fn descriptors(&self) -> Vec<RawFd> {
        match self {
            Self::Set(set) => {
                let text = std::fs::read_to_string(format!("/proc/self/fdinfo/{set}"));
                let members = text.iter().flat_map(|text| text.lines());
                members
                    .filter_map(|line| line.strip_prefix("tfd:")?.split_whitespace().next())
                    .filter_map(|number| number.parse().ok())
                    .collect()
            }
            Self::Process => {
                let files = std::fs::read_dir("/proc/self/fd").into_iter().flatten();
                files
                    .filter_map(|file| file.ok()?.file_name().to_str()?.parse().ok())
                    .collect()
            }
        }
    }
}

fn is_stream_at(fd: RawFd, address: SocketAddr) -> bool {
    // SAFETY: it is only asked for its address and type, which fails if it was just closed.
    let file = unsafe { BorrowedFd::borrow_raw(fd) };
    let socket = SockRef::from(&file);
    socket
        .local_addr()
        .is_ok_and(|own| own.as_socket() == Some(address))
        && socket.r#type().is_ok_and(|kind| kind == Type::STREAM)
}

fn name_of(fd: RawFd) -> Option<PathBuf> {
    std::fs::read_link(format!("/proc/self/fd/{fd}")).ok()
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::net::{TcpListener, TcpStream, UdpSocket};
    use std::os::fd::IntoRawFd;
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_forgotten_socket_is_closed_and_no_other() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let mut orphans = Orphans::of(address, &[]);
        let same_port = UdpSocket::bind(address).unwrap();
        let [mut caller, _second] = [(); 2].map(|()| TcpStream::connect(address).unwrap());
        let _forgotten = listener.accept().unwrap().0.into_raw_fd();
        let remembered = listener.accept().unwrap();

        orphans.note_accepted();
        drop((listener, remembered));
        let heirs = [(); 2].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
        drop(orphans);

        caller
            .set_read_timeout(Some(Duration::from_secs(10)))
            .unwrap();
        assert_eq!(caller.read(&mut [0]).unwrap(), 0);
        assert!(
            heirs
                .iter()
                .chain([&same_port])
                .all(|other| other.local_addr().is_ok())
        );
    }
}

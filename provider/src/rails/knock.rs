//! Knocks: plain TCP connections to a peer's rail, made only to learn whether the wire works.
//!
//! The tcp providers tell nothing: a connection may sit in its back-off long after the wire is
//! mended, and one that is refused is tried again in silence.

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::os::fd::AsRawFd;

use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, SockaddrStorage, bind, connect, socket};
use plait_engine::{Knock, MILLIS, Nanos, PathToken, RailError};

const PATIENCE: Nanos = 500 * MILLIS;
const MAX_AT_ONCE: usize = 64;

struct Pending {
    token: PathToken,
    stream: io::Result<TcpStream>,
    until: Nanos,
}

#[derive(Default)]
pub struct Knocks {
    pending: Vec<Pending>,
}

impl Knocks {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn start(&mut self, from: IpAddr, to: SocketAddr, token: PathToken, now: Nanos) -> bool {
        let has_room = self.pending.len() < MAX_AT_ONCE
            && self.pending.iter().all(|pending| pending.token != token);
        if has_room {
            self.pending.push(Pending {
                token,
                stream: dial(from, to),
                until: now + PATIENCE,
            });
        }
        has_room
    }

    pub fn collect(&mut self, now: Nanos) -> Vec<(PathToken, Knock)> {
        let mut outcomes = Vec::new();
        self.pending.retain(|pending| {
            let outcome = match &pending.stream {
                Err(error) => failed(error),
                Ok(stream) => match stream.take_error() {
                    // A listener that hangs up on a stranger has answered too.
                    Ok(Some(error)) if error.kind() == io::ErrorKind::ConnectionReset => {
                        Knock::Answered
                    }
                    Ok(Some(error)) | Err(error) => failed(&error),
                    Ok(None) if stream.peer_addr().is_ok() => Knock::Answered,
                    Ok(None) if now >= pending.until => Knock::Silent,
                    Ok(None) => return true,
                },
            };
            outcomes.push((pending.token, outcome));
            false
        });
        outcomes
    }
}

fn failed(error: &io::Error) -> Knock {
    let errno = Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO));
    Knock::Failed(RailError {
        code: errno as i32,
        text: errno.desc().to_lowercase(),
        refused: errno == Errno::ECONNREFUSED,
    })
}

fn dial(from: IpAddr, to: SocketAddr) -> io::Result<TcpStream> {
    let family = if to.is_ipv4() {
        AddressFamily::Inet
    } else {
        AddressFamily::Inet6
    };
    let socket = socket(
        family,
        SockType::Stream,
        SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK,
        None,
    )?;
    bind(
        socket.as_raw_fd(),
        &SockaddrStorage::from(SocketAddr::new(from, 0)),
    )?;
    match connect(socket.as_raw_fd(), &SockaddrStorage::from(to)) {
        Ok(()) | Err(Errno::EINPROGRESS) => Ok(socket.into()),
        Err(error) => Err(error.into()),
    }
}

//! Connect probes: half-open TCP connections to a peer's rail, made only to learn whether the wire works.
//!
//! The tcp providers tell nothing: a connection may sit in its back-off long after the wire is
//! mended, and one that is refused is tried again in silence.
//!
//! A probe leaves nothing at the peer. The kernel holds back the handshake's last packet, and a
//! reset goes in its place, so the peer's listener never has anything to accept.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use nix::errno::Errno;
use plait_engine::{MILLIS, Nanos, PathToken, ProbeOutcome, RailError};
use socket2::{Domain, Socket, Type};

const PATIENCE: Nanos = 500 * MILLIS;
/// Well within the 200 ms for which Linux holds that packet back.
const SURELY_HALF_OPEN: Nanos = 100 * MILLIS;
const LOOK_STEP: Nanos = 2 * MILLIS;
const MAX_AT_ONCE: usize = 64;
/// As long as a connection request of the tcp providers, and of no version that they know.
const NO_REQUEST: [u8; 64] = [0xff; 64];

struct Pending {
    token: PathToken,
    socket: io::Result<Socket>,
    began: Nanos,
}

#[derive(Default)]
pub struct ConnectProbes {
    pending: Vec<Pending>,
    next_look: Nanos,
}

impl ConnectProbes {
    pub fn is_empty(&self) -> bool {
        self.pending.is_empty()
    }

    pub fn start(
        &mut self,
        from: SocketAddr,
        to: SocketAddr,
        token: PathToken,
        now: Nanos,
    ) -> bool {
        let has_room = self.pending.len() < MAX_AT_ONCE;
        if has_room {
            self.pending.push(Pending {
                token,
                socket: dial(from, to),
                began: now,
            });
        }
        has_room
    }

    pub fn collect(&mut self, now: Nanos) -> Vec<(PathToken, ProbeOutcome)> {
        let mut outcomes = Vec::new();
        if now < self.next_look {
            return outcomes;
        }
        self.next_look = now + LOOK_STEP;
        self.pending.retain(|pending| {
            let outcome = pending.outcome(now.saturating_sub(pending.began));
            let is_pending = outcome.is_none();
            outcomes.extend(outcome.map(|outcome| (pending.token, outcome)));
            is_pending
        });
        outcomes
    }
}

impl Pending {
    fn outcome(&self, age: Nanos) -> Option<ProbeOutcome> {
        let socket = match &self.socket {
            Ok(socket) => socket,
            Err(error) => return Some(failed(error)),
        };
        match socket.take_error() {
            // A listener that hangs up on a stranger has answered too.
            Ok(Some(error)) if error.kind() == io::ErrorKind::ConnectionReset => {
                Some(ProbeOutcome::Answered)
            }
            Ok(Some(error)) | Err(error) => Some(failed(&error)),
            Ok(None) if socket.peer_addr().is_ok() => {
                if age > SURELY_HALF_OPEN {
                    have_peer_hang_up(socket);
                }
                Some(ProbeOutcome::Answered)
            }
            Ok(None) => (age >= PATIENCE).then_some(ProbeOutcome::Silent),
        }
    }
}

/// For a connection that the peer may have accepted. A reset can be lost, and libfabric 1.17
/// never closes a socket that ends without a byte. Data is sent until it arrives.
fn have_peer_hang_up(socket: &Socket) {
    let _ = socket.set_linger(None);
    let _ = socket.send_with_flags(&NO_REQUEST, libc::MSG_NOSIGNAL);
}

fn failed(error: &io::Error) -> ProbeOutcome {
    let errno = Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO));
    ProbeOutcome::Failed(RailError {
        code: errno as i32,
        text: errno.desc().to_lowercase(),
        refused: errno == Errno::ECONNREFUSED,
        // The interface has lost the address. Only a reopening finds its new one.
        sticks: errno == Errno::EADDRNOTAVAIL,
    })
}

fn dial(from: SocketAddr, to: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(to), Type::STREAM.nonblocking(), None)?;
    socket.set_tcp_quickack(false)?;
    socket.set_linger(Some(Duration::ZERO))?;
    // A link-local source has a scope, which then holds for the destination too.
    socket.bind(&from.into())?;
    match socket.connect(&to.into()) {
        Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
        _ => Ok(socket),
    }
}

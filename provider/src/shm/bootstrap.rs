//! An endpoint's bootstrap socket, through which peers of the same node hand over their rings,
//! and wake it. It has no file, so nothing is left behind, and its absence tells of its death.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, ControlMessage, ControlMessageOwned, MsgFlags, SockFlag, SockType, UnixAddr,
    UnixCredentials, bind, connect, recv, recvmsg, sendmsg, setsockopt, socket, sockopt,
};
use nix::unistd::{Pid, getuid};

pub struct Bootstrap {
    socket: OwnedFd,
    /// Only processes of one user that share `/dev/shm` find each other. A container with one of
    /// its own is meant to be kept apart.
    prefix: String,
}

pub enum Caller {
    /// Somebody wanted this endpoint awake, or had no business here.
    Doorbell,
    /// A ring, and its writer if that is visible from here.
    Ring(OwnedFd, Option<Pid>),
    /// A ring that cannot be taken yet, most likely for want of a descriptor.
    Waiting,
}

fn new_socket() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_CLOEXEC | SockFlag::SOCK_NONBLOCK;
    socket(AddressFamily::Unix, SockType::Datagram, flags, None)
}

/// Sends nothing: calls that a stopped process leaves unread would fill the caller's own buffer.
pub fn is_absent(bootstrap: &UnixAddr) -> bool {
    new_socket()
        .is_ok_and(|socket| connect(socket.as_raw_fd(), bootstrap) == Err(Errno::ECONNREFUSED))
}

impl Bootstrap {
    pub fn open(incarnation: u64) -> io::Result<Self> {
        let socket = new_socket()?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        let device = std::fs::metadata("/dev/shm").map_or(0, |shm| shm.dev());
        let bootstrap = Self {
            socket,
            prefix: format!("plait-{}-{device:x}", getuid()),
        };
        bind(
            bootstrap.socket.as_raw_fd(),
            &bootstrap.address(incarnation)?,
        )?;
        Ok(bootstrap)
    }

    pub fn address(&self, incarnation: u64) -> nix::Result<UnixAddr> {
        UnixAddr::new_abstract(format!("{}-{incarnation:012x}", self.prefix).as_bytes())
    }

    /// Rings another endpoint's doorbell, and leaves a ring there if one is given.
    pub fn call(&self, other: &UnixAddr, ring: Option<&OwnedFd>) -> Result<(), Errno> {
        let files = ring.map(|ring| [ring.as_raw_fd()]);
        let rights = files.as_ref().map(|files| ControlMessage::ScmRights(files));
        sendmsg(
            self.socket.as_raw_fd(),
            &[IoSlice::new(&[0])],
            rights.as_slice(),
            MsgFlags::MSG_NOSIGNAL,
            Some(other),
        )
        .map(drop)
    }

    /// The first caller. It stays first until [`Self::dismiss`], since a ring is offered only once.
    pub fn answer(&self, room: &mut [u8]) -> Option<Caller> {
        let mut byte = [0];
        let mut parts = [IoSliceMut::new(&mut byte)];
        let message = recvmsg::<()>(
            self.socket.as_raw_fd(),
            &mut parts,
            Some(room),
            MsgFlags::MSG_CMSG_CLOEXEC | MsgFlags::MSG_PEEK,
        )
        .ok()?;
        let Ok(attachments) = message.cmsgs() else {
            return Some(Caller::Waiting);
        };
        let (mut files, mut sender) = (Vec::new(), None);
        for attachment in attachments {
            match attachment {
                // SAFETY: the kernel has just opened these descriptors for this call.
                ControlMessageOwned::ScmRights(raw) => files.extend(
                    raw.into_iter()
                        .map(|raw| unsafe { OwnedFd::from_raw_fd(raw) }),
                ),
                ControlMessageOwned::ScmCredentials(credentials) => sender = Some(credentials),
                _ => {}
            }
        }
        Some(
            match sender
                .filter(|sender| sender.uid() == getuid().as_raw())
                .zip(files.pop())
            {
                Some((sender, file)) => Caller::Ring(
                    file,
                    (sender.pid() > 0).then(|| Pid::from_raw(sender.pid())),
                ),
                None => Caller::Doorbell,
            },
        )
    }

    pub fn dismiss(&self) {
        let _ = recv(self.socket.as_raw_fd(), &mut [0], MsgFlags::empty());
    }

    /// Room for as many descriptors as a message can hold, so that none is left open unseen.
    pub fn room() -> Vec<u8> {
        nix::cmsg_space!(UnixCredentials, [RawFd; 253])
    }
}

impl AsFd for Bootstrap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

//! Questions to the kernel about its links and routes. See rtnetlink(7).

use std::os::fd::AsRawFd;

use nix::libc;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockProtocol, SockType};

/// An `nlmsghdr`.
const HEADER: usize = 16;
/// The most that the kernel puts into one datagram of a dump.
const ROOM: usize = 32 << 10;

/// The bodies of the answers. There are none if the kernel refuses.
pub(super) fn ask(kind: u16, flags: i32, body: &[u8]) -> Vec<Vec<u8>> {
    let mut question = vec![0; HEADER];
    question[..4].copy_from_slice(&((HEADER + body.len()) as u32).to_ne_bytes());
    question[4..6].copy_from_slice(&kind.to_ne_bytes());
    question[6..8].copy_from_slice(&((libc::NLM_F_REQUEST | flags) as u16).to_ne_bytes());
    question.extend(body);
    exchange(&question).unwrap_or_default()
}

fn exchange(question: &[u8]) -> nix::Result<Vec<Vec<u8>>> {
    let netlink = socket::socket(
        AddressFamily::Netlink,
        SockType::Raw,
        SockFlag::SOCK_CLOEXEC,
        SockProtocol::NetlinkRoute,
    )?;
    socket::send(netlink.as_raw_fd(), question, MsgFlags::empty())?;
    let (mut answers, mut room) = (Vec::new(), vec![0; ROOM]);
    // The kernel has its next datagram ready by the time that a call returns.
    while let Ok(length) = socket::recv(netlink.as_raw_fd(), &mut room, MsgFlags::MSG_DONTWAIT) {
        let mut rest = &room[..length];
        while let Some(message) = number(rest).and_then(|length| rest.get(HEADER..length as usize))
        {
            if i32::from(u16::from_ne_bytes([rest[4], rest[5]])) >= libc::NLMSG_MIN_TYPE {
                answers.push(message.to_vec());
            }
            rest = after(rest, HEADER + message.len());
        }
    }
    Ok(answers)
}

/// The values of one type in a run of attributes.
pub(super) fn values(mut rest: &[u8], wanted: u16) -> impl Iterator<Item = &[u8]> {
    let all = std::iter::from_fn(move || {
        let [a, b, c, d] = *rest.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = rest.get(4..length)?;
        rest = after(rest, length);
        Some((u16::from_ne_bytes([c, d]), value))
    });
    all.filter(move |(kind, _)| kind & libc::NLA_TYPE_MASK as u16 == wanted)
        .map(|(_, value)| value)
}

pub(super) fn number(value: &[u8]) -> Option<u32> {
    value.first_chunk().copied().map(u32::from_ne_bytes)
}

pub(super) fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches('\0').into()
}

fn after(bytes: &[u8], length: usize) -> &[u8] {
    bytes.get(length.next_multiple_of(4)..).unwrap_or_default()
}

//! A packet: a header, reports on the paths, and a body.
//!
//! Every header repeats the sender's acknowledgements and credit, so any packet may be lost.

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::frame::{Envelope, Frame};
use super::{MAGIC, Malformed, Reader, VERSION};
use crate::ids::{Epoch, Seq};
use crate::limits::{MAX_BODY, MAX_PATHS};

pub const MAX_HEAD: usize = size_of::<Header>() + MAX_PATHS * size_of::<Report>();
/// The `slot` of a packet whose sender has not been greeted.
pub const NO_SLOT: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Frames of the data lane.
    Data = 0,
    /// Frames of the control lane.
    Control = 1,
    Ack = 2,
    /// Asks for a pong on the same path. The body is empty, or a hello.
    Ping = 3,
    Pong = 4,
    /// The last packet of a session on its path: the sender closes its endpoint, or answers such a packet.
    Bye = 5,
    /// Asks to end an idle session. On a rail the body is a hello.
    Release = 6,
    /// The session is over at the sender.
    Released = 7,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, Unaligned)]
#[repr(transparent)]
pub struct Flags(u8);

bitflags::bitflags! {
    impl Flags: u8 {
        /// The sender waits for the acknowledgement.
        const ACK_NOW = 1;
        /// The sender doubts a path, and the receiver should test its own direction.
        const ALARM = 2;
        /// The sender has messages, and no credit for them.
        const BLOCKED = 4;
        /// An untagged message is among them.
        const BLOCKED_UNTAGGED = 8;
        /// Something that needs no receive is behind them: a one-sided operation, or a close.
        const INSISTS = 16;
        /// The sender's application waits for something, so it may never receive unless helped.
        const WAITING = 32;
        /// The sender has just seen this path stall, and the receiver should put it on trial too.
        const LOSSY = 64;
        /// The sender of this ping needs the receiver, which must mend its own end for the answer.
        const NEEDY = 128;
    }
}

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Header {
    pub magic: u8,
    pub version: u8,
    pub kind: u8,
    pub flags: Flags,
    /// The sender's rail.
    pub rail: u8,
    pub reports: u8,
    pub body_len: U32,
    /// The receiver's number for the sender.
    pub slot: U32,
    /// Counts what the sender has put on this path.
    pub stamp: U32,
    /// See [`session`].
    pub session: U64,
    /// The body's position in its lane; in a ping and its pong, when the ping left; in a bye, on how
    /// many paths the sender says it.
    pub seq: U64,
    /// How far the data lane and the control lane have been carried out.
    pub acked: [U64; 2],
    pub credit: U64,
}

impl Header {
    #[inline]
    pub fn acks(&self) -> [Seq; 2] {
        self.acked.map(|position| Seq(position.get()))
    }
}

/// What has arrived on one path.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub struct Report {
    /// The rail of the endpoint that reads the report.
    pub your_rail: u8,
    pub my_rail: u8,
    /// Counts the chunks, which carry no stamp.
    pub chunks: U16,
    pub stamp: U32,
    /// How long ago that stamp arrived.
    pub held_ns: U32,
}

const _: () = assert!(size_of::<Header>() == 58 && size_of::<Report>() == 12);

/// Ties a packet to its direction and to both ends, each an incarnation and an epoch. The
/// destination's is [`Epoch::NONE`] until its hello has come.
#[inline]
pub fn session(source: (u64, Epoch), destination: (u64, Epoch)) -> u64 {
    source.0
        ^ destination.0.rotate_left(16)
        ^ (u64::from(source.1.0) << 32 | u64::from(destination.1.0))
}

#[derive(Debug)]
pub struct Packet<'a> {
    pub kind: Kind,
    pub header: &'a Header,
    pub reports: &'a [Report],
    pub body: &'a [u8],
}

impl<'a> Packet<'a> {
    #[inline]
    pub fn has_hello(&self) -> bool {
        matches!(self.kind, Kind::Ping | Kind::Pong | Kind::Release) && !self.body.is_empty()
    }

    pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Reader(bytes).preamble()?;
        let (header, rest) = Header::ref_from_prefix(bytes).map_err(|_| Malformed::Truncated)?;
        let (reports, body) = <[Report]>::ref_from_prefix_with_elems(rest, header.reports.into())
            .map_err(|_| Malformed::Truncated)?;
        let kinds = [
            Kind::Data,
            Kind::Control,
            Kind::Ack,
            Kind::Ping,
            Kind::Pong,
            Kind::Bye,
            Kind::Release,
            Kind::Released,
        ];
        let kind = *kinds
            .get(usize::from(header.kind))
            .ok_or(Malformed::Invalid("an unknown kind"))?;
        match header.body_len.get() as usize {
            len if len > MAX_BODY || len < body.len() => {
                Err(Malformed::Invalid("an oversized body"))
            }
            len if len > body.len() => Err(Malformed::Truncated),
            _ => Ok(Self {
                kind,
                header,
                reports,
                body,
            }),
        }
    }
}

/// A data packet with one report and one eager message.
pub struct LonePacket<'a> {
    pub header: &'a Header,
    pub report: &'a Report,
    pub envelope: Envelope,
    pub payload: &'a [u8],
}

impl<'a> LonePacket<'a> {
    /// `None` for any other packet, sound or not.
    #[inline(always)]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (header, rest) = Header::ref_from_prefix(bytes).ok()?;
        let (report, mut body) = Report::ref_from_prefix(rest).ok()?;
        let is_lone = [header.magic, header.version, header.kind, header.reports]
            == [MAGIC, VERSION, Kind::Data as u8, 1]
            && header.body_len.get() as usize == body.len()
            && body.len() <= MAX_BODY;
        let (envelope, payload) = Frame::decode_eager(&mut body)?;
        (is_lone && body.is_empty()).then_some(Self {
            header,
            report,
            envelope,
            payload,
        })
    }
}

//! Frames: the units of a lane. Each is a word that holds its kind, flags and payload length,
//! the words of its kind, and the payload.

use arrayvec::ArrayVec;

use super::{Malformed, Reader};
use crate::atomic::{Atomic, Datatype, Op};
use crate::buffer::{Buffer, Extent, MAX_EXTENTS, ON_DEVICE};
use crate::device::IpcHandle;
use crate::limits::HEADER_COST;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    struct Flags: u8 {
        const TAGGED = 1;
        const HAS_DATA = 2;
        const FETCHES = 4;
        const DENIED = 8;
    }
}

const NO_FLAGS: Flags = Flags::empty();

/// What a message is matched by, and what its completion shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Envelope {
    pub tagged: bool,
    pub tag: u64,
    /// Remote CQ data.
    pub data: Option<u64>,
}

/// A place in a peer's registered memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    pub key: u64,
    pub address: u64,
}

/// One end of a path, in one opening of its rail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End {
    pub rail: u8,
    /// The low 24 bits.
    pub generation: u32,
}

impl End {
    pub fn new(rail: u8, generation: u32) -> Self {
        Self {
            rail,
            generation: generation & 0xff_ffff,
        }
    }

    fn pack(self) -> u64 {
        u64::from(self.generation) << 8 | u64::from(self.rail)
    }

    fn unpack(bits: u64) -> Self {
        Self::new(bits as u8, (bits >> 8) as u32)
    }
}

/// Clear to send: the receiver expects these bytes of `op` under `tag`, on that path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cts {
    pub op: u64,
    pub offset: u64,
    pub len: u64,
    pub tag: u64,
    pub from: End,
    pub to: End,
    /// The receiver's view of the path, for placing small messages around the chunks.
    pub bytes_per_ms: u32,
    pub backlog: u32,
}

/// A span of a region that a peer's NIC may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exposure {
    /// As the application names it.
    pub start: Target,
    pub len: u64,
    pub end: End,
    /// As that opening of the rail names it.
    pub on_rail: Target,
}

/// `op` is always the name that the frame's first sender gave an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Frame {
    /// A whole message.
    Eager(Envelope),
    /// Request to send: a message to be pulled. The payload lists its extents.
    Rts {
        envelope: Envelope,
        op: u64,
    },
    Write {
        op: u64,
        target: Target,
        data: Option<u64>,
    },
    /// A write to be pulled. The payload lists its extents.
    WriteRts {
        op: u64,
        target: Target,
        data: Option<u64>,
    },
    Read {
        op: u64,
        target: Target,
        len: u64,
    },
    /// The payload holds the operands, then the values to compare with.
    Atomic {
        op: u64,
        target: Target,
        data: Option<u64>,
        atomic: Atomic,
    },
    /// Begins an eager message of `len` bytes.
    FirstSegment {
        envelope: Envelope,
        len: u64,
    },
    /// Its next bytes. The tag is there for a policy that goes by tags.
    Segment {
        tag: u64,
    },
    /// The payload is empty, or the grant: where to write the chunk.
    Cts(Cts),
    /// Asks for bytes that neither a rail nor the kernel will move between the buffers.
    Fetch {
        op: u64,
        offset: u64,
        len: u64,
    },
    /// Answers the oldest `Fetch`.
    Piece,
    /// The operation is over. The payload holds what it read.
    Fin {
        op: u64,
        denied: bool,
    },
    /// The operation is over, and has failed by a copy to or from device memory.
    Spoiled {
        op: u64,
    },
    /// The rest of the oldest `Fetch` cannot be read from its device.
    Unreadable,
    /// The chunks that were cleared wait for the sender's device, and not for the network.
    HeldUp,
    /// Answers a large `Read`: pull it from `source`. The payload lists the extents.
    ReadRts {
        op: u64,
        source: u64,
    },
    /// A chunk that was cleared will not come.
    Lost {
        tag: u64,
    },
    /// A chunk will not come, since its rail cannot register the buffer: fetch the bytes.
    Unregistered {
        tag: u64,
    },
    /// A chunk will not come, since its rail does not write: ask for it without a grant.
    GrantDeclined {
        tag: u64,
    },
    /// Asks to read the memory around `target` through that rail of the peer's.
    Expose {
        target: Target,
        rail: u8,
    },
    Exposed(Exposure),
    /// That region must no longer be read by the NIC.
    Conceal {
        key: u64,
    },
    /// Declines a request to end the session.
    Stay,
    /// A rail was reopened. The payload is its new entry.
    Moved {
        rail: u8,
    },
}

pub const MAX_FRAME_HEAD: usize = 56;
pub type Head = ArrayVec<u8, MAX_FRAME_HEAD>;

#[inline]
fn head<const WORDS: usize>(
    kind: u8,
    flags: Flags,
    extra: [u8; 2],
    payload_len: usize,
    words: [u64; WORDS],
) -> Head {
    let first = u32::from_le_bytes([kind, flags.bits(), extra[0], extra[1]]);
    let mut head = [[0; 8]; 7];
    head[0] = (u64::from(first) | (payload_len as u64) << 32).to_le_bytes();
    head[1..=WORDS].copy_from_slice(&words.map(u64::to_le_bytes));
    let bytes: [u8; 56] = zerocopy::transmute!(head);
    let mut head = Head::from(bytes);
    head.truncate(8 + 8 * WORDS);
    head
}

fn flag_if(flag: Flags, set: bool) -> Flags {
    if set { flag } else { NO_FLAGS }
}

impl Frame {
    /// All but the payload.
    #[inline(always)]
    pub fn encode(&self, len: usize) -> Head {
        let data_flag = |data: Option<u64>| flag_if(Flags::HAS_DATA, data.is_some());
        let flags_of =
            |envelope: Envelope| flag_if(Flags::TAGGED, envelope.tagged) | data_flag(envelope.data);
        let write = |kind, op, target: Target, data: Option<u64>| {
            head(
                kind,
                data_flag(data),
                [0; 2],
                len,
                [op, target.key, target.address, data.unwrap_or(0)],
            )
        };
        match *self {
            Self::Eager(envelope) => head(
                0,
                flags_of(envelope),
                [0; 2],
                len,
                [envelope.tag, envelope.data.unwrap_or(0)],
            ),
            Self::Rts { envelope, op } => head(
                1,
                flags_of(envelope),
                [0; 2],
                len,
                [envelope.tag, envelope.data.unwrap_or(0), op],
            ),
            Self::Write { op, target, data } => write(2, op, target, data),
            Self::WriteRts { op, target, data } => write(3, op, target, data),
            Self::Read {
                op,
                target,
                len: wanted,
            } => head(
                4,
                NO_FLAGS,
                [0; 2],
                len,
                [op, target.key, target.address, wanted],
            ),
            Self::Atomic {
                op,
                target,
                data,
                atomic,
            } => head(
                5,
                data_flag(data) | flag_if(Flags::FETCHES, atomic.fetches),
                [atomic.op as u8, atomic.datatype as u8],
                len,
                [
                    op,
                    target.key,
                    target.address,
                    data.unwrap_or(0),
                    atomic.count as u64,
                ],
            ),
            Self::FirstSegment {
                envelope,
                len: whole,
            } => head(
                6,
                flags_of(envelope),
                [0; 2],
                len,
                [envelope.tag, envelope.data.unwrap_or(0), whole],
            ),
            Self::Segment { tag } => head(7, NO_FLAGS, [0; 2], len, [tag]),
            Self::Cts(cts) => {
                let ends = cts.from.pack() | cts.to.pack() << 32;
                let view = u64::from(cts.bytes_per_ms) | u64::from(cts.backlog) << 32;
                head(
                    16,
                    NO_FLAGS,
                    [0; 2],
                    len,
                    [cts.op, cts.offset, cts.len, cts.tag, ends, view],
                )
            }
            Self::Fetch {
                op,
                offset,
                len: wanted,
            } => head(17, NO_FLAGS, [0; 2], len, [op, offset, wanted]),
            Self::Piece => head(18, NO_FLAGS, [0; 2], len, []),
            Self::Fin { op, denied } => head(19, flag_if(Flags::DENIED, denied), [0; 2], len, [op]),
            Self::ReadRts { op, source } => head(20, NO_FLAGS, [0; 2], len, [op, source]),
            Self::Lost { tag } => head(21, NO_FLAGS, [0; 2], len, [tag]),
            Self::Unregistered { tag } => head(23, NO_FLAGS, [0; 2], len, [tag]),
            Self::Stay => head(24, NO_FLAGS, [0; 2], len, []),
            Self::GrantDeclined { tag } => head(25, NO_FLAGS, [0; 2], len, [tag]),
            Self::Expose { target, rail } => {
                head(26, NO_FLAGS, [rail, 0], len, [target.key, target.address])
            }
            Self::Exposed(it) => {
                let (own, rail) = (it.start, it.on_rail);
                let words = [
                    own.key,
                    own.address,
                    it.len,
                    it.end.pack(),
                    rail.key,
                    rail.address,
                ];
                head(27, NO_FLAGS, [0; 2], len, words)
            }
            Self::Conceal { key } => head(28, NO_FLAGS, [0; 2], len, [key]),
            Self::Spoiled { op } => head(29, NO_FLAGS, [0; 2], len, [op]),
            Self::Unreadable => head(30, NO_FLAGS, [0; 2], len, []),
            Self::HeldUp => head(31, NO_FLAGS, [0; 2], len, []),
            Self::Moved { rail } => head(22, NO_FLAGS, [rail, 0], len, []),
        }
    }

    /// Takes one frame and its payload off the front of `bytes`.
    #[inline(always)]
    pub fn decode<'a>(bytes: &mut &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let mut reader = Reader(bytes);
        let first = reader.word()?;
        let [kind, flags, a, b] = (first as u32).to_le_bytes();
        let flags = Flags::from_bits_retain(flags);
        let data = |word| flags.contains(Flags::HAS_DATA).then_some(word);
        let envelope = |reader: &mut Reader| {
            Ok(Envelope {
                tagged: flags.contains(Flags::TAGGED),
                tag: reader.word()?,
                data: data(reader.word()?),
            })
        };
        let target = |reader: &mut Reader| {
            Ok(Target {
                key: reader.word()?,
                address: reader.word()?,
            })
        };
        let from = &mut reader;
        let frame = match kind {
            0 => Self::Eager(envelope(from)?),
            1 => Self::Rts {
                envelope: envelope(from)?,
                op: from.word()?,
            },
            2 => Self::Write {
                op: from.word()?,
                target: target(from)?,
                data: data(from.word()?),
            },
            3 => Self::WriteRts {
                op: from.word()?,
                target: target(from)?,
                data: data(from.word()?),
            },
            4 => Self::Read {
                op: from.word()?,
                target: target(from)?,
                len: from.word()?,
            },
            5 => Self::Atomic {
                op: from.word()?,
                target: target(from)?,
                data: data(from.word()?),
                atomic: Atomic {
                    op: Op::from_number(a.into())
                        .ok_or(Malformed::Invalid("an unknown atomic operation"))?,
                    datatype: Datatype::from_number(b.into())
                        .ok_or(Malformed::Invalid("an unknown datatype"))?,
                    count: from.word()? as usize,
                    fetches: flags.contains(Flags::FETCHES),
                },
            },
            6 => Self::FirstSegment {
                envelope: envelope(from)?,
                len: from.word()?,
            },
            7 => Self::Segment { tag: from.word()? },
            16 => Self::Cts(Cts {
                op: from.word()?,
                offset: from.word()?,
                len: from.word()?,
                tag: from.word()?,
                from: End::unpack(from.number(4)?),
                to: End::unpack(from.number(4)?),
                bytes_per_ms: from.number(4)? as u32,
                backlog: from.number(4)? as u32,
            }),
            17 => Self::Fetch {
                op: from.word()?,
                offset: from.word()?,
                len: from.word()?,
            },
            18 => Self::Piece,
            19 => Self::Fin {
                op: from.word()?,
                denied: flags.contains(Flags::DENIED),
            },
            20 => Self::ReadRts {
                op: from.word()?,
                source: from.word()?,
            },
            21 => Self::Lost { tag: from.word()? },
            22 => Self::Moved { rail: a },
            23 => Self::Unregistered { tag: from.word()? },
            24 => Self::Stay,
            25 => Self::GrantDeclined { tag: from.word()? },
            26 => Self::Expose {
                target: target(from)?,
                rail: a,
            },
            27 => Self::Exposed(Exposure {
                start: target(from)?,
                len: from.word()?,
                end: End::unpack(from.word()?),
                on_rail: target(from)?,
            }),
            28 => Self::Conceal { key: from.word()? },
            29 => Self::Spoiled { op: from.word()? },
            30 => Self::Unreadable,
            31 => Self::HeldUp,
            _ => return Err(Malformed::Invalid("an unknown frame")),
        };
        let payload = reader.bytes((first >> 32) as usize)?;
        *bytes = reader.0;
        Ok((frame, payload))
    }

    /// As [`Self::decode`], if that is an eager message.
    #[inline(always)]
    pub fn decode_eager<'a>(bytes: &mut &'a [u8]) -> Option<(Envelope, &'a [u8])> {
        let (head, rest) = bytes.split_first_chunk::<24>()?;
        let words: [[u8; 8]; 3] = zerocopy::transmute!(*head);
        let [first, tag, data] = words.map(u64::from_le_bytes);
        let [0, flags, ..] = words[0] else {
            return None;
        };
        let (flags, payload) = (
            Flags::from_bits_retain(flags),
            rest.get(..(first >> 32) as usize)?,
        );
        *bytes = &rest[payload.len()..];
        let envelope = Envelope {
            tagged: flags.contains(Flags::TAGGED),
            tag,
            data: flags.contains(Flags::HAS_DATA).then_some(data),
        };
        Some((envelope, payload))
    }

    /// The envelope, if this frame is a message or begins one.
    #[inline]
    pub fn envelope(&self) -> Option<Envelope> {
        match *self {
            Self::Eager(envelope)
            | Self::Rts { envelope, .. }
            | Self::FirstSegment { envelope, .. } => Some(envelope),
            _ => None,
        }
    }

    /// That of its message, or 0.
    #[inline]
    pub fn tag(&self) -> u64 {
        match *self {
            Self::Segment { tag } => tag,
            _ => self.envelope().map_or(0, |envelope| envelope.tag),
        }
    }

    #[inline]
    pub fn is_segment(&self) -> bool {
        matches!(self, Self::FirstSegment { .. } | Self::Segment { .. })
    }

    /// The credit that it takes: what the receiver may have to keep for its application.
    #[inline]
    pub fn cost(&self, payload_len: usize) -> u64 {
        match self {
            Self::Eager(_) | Self::Rts { .. } | Self::FirstSegment { .. } => {
                HEADER_COST + payload_len as u64
            }
            Self::Segment { .. } => payload_len as u64,
            Self::Write { data: Some(_), .. }
            | Self::WriteRts { data: Some(_), .. }
            | Self::Atomic { data: Some(_), .. } => HEADER_COST,
            _ => 0,
        }
    }

    /// Whether the frame that begins with this byte belongs to the control lane.
    #[inline]
    pub fn is_control(first_byte: u8) -> bool {
        first_byte >= 16
    }
}

#[inline]
pub fn encode_grant(to: Target) -> [[u8; 8]; 2] {
    [to.key, to.address].map(u64::to_le_bytes)
}

pub fn decode_grant(bytes: &[u8]) -> Result<Option<Target>, Malformed> {
    let mut reader = Reader(bytes);
    match bytes.len() {
        0 => Ok(None),
        16 => Ok(Some(Target {
            key: reader.word()?,
            address: reader.word()?,
        })),
        _ => Err(Malformed::Invalid("a bad grant")),
    }
}

/// Lists a buffer's extents. Only a peer on the same node is shown their addresses; any other learns
/// only which are on a device.
pub fn encode_extents(buffer: &Buffer, with_addresses: bool) -> ArrayVec<u8, { 16 * MAX_EXTENTS }> {
    let mut words = [[0; 8]; 2 * MAX_EXTENTS];
    for (pair, extent) in words.chunks_exact_mut(2).zip(buffer.extents()) {
        let shown = if with_addresses { u64::MAX } else { ON_DEVICE };
        pair[0] = (extent.address & shown).to_le_bytes();
        pair[1] = (extent.len as u64).to_le_bytes();
    }
    let bytes: [u8; 16 * MAX_EXTENTS] = zerocopy::transmute!(words);
    let mut bytes = ArrayVec::from(bytes);
    bytes.truncate(16 * buffer.extents().len());
    bytes
}

/// Within a node, a handle may follow a lone extent on a device.
#[inline]
pub fn ipc_handle_in(extents: &[u8]) -> Option<&IpcHandle> {
    extents.get(16..)?.try_into().ok()
}

#[inline]
pub fn decode_extents(bytes: &[u8]) -> Result<Buffer, Malformed> {
    let invalid = Malformed::Invalid("a bad list of extents");
    let mut reader = Reader(bytes);
    if bytes.len() == 16 || ipc_handle_in(bytes).is_some() {
        let (address, len) = (reader.word()?, reader.word()?);
        let len = isize::try_from(len).map_err(|_| invalid)?;
        return Ok(Buffer::single(address, len as usize));
    }
    let mut extents = ArrayVec::<_, MAX_EXTENTS>::new();
    while !reader.0.is_empty() {
        let extent = Extent {
            address: reader.word()?,
            len: reader.word()? as usize,
        };
        extents.try_push(extent).map_err(|_| invalid)?;
    }
    Buffer::gather(extents)
        .filter(|buffer| buffer.len() <= isize::MAX as usize)
        .ok_or(invalid)
}

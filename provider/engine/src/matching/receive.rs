//! A posted receive. The usual kind fits one node of its queue.

use crate::buffer::{Buffer, Extent};
use crate::completion::Context;
use crate::ids::{MILLIS, MultiReceiveId, Nanos};

pub enum PostedReceive {
    /// In host memory.
    Single {
        extent: Extent,
        token: u64,
        quiet: bool,
        /// Wraps after 49 days.
        since_ms: u32,
        was_reported: bool,
    },
    Other(Box<Other>),
}

pub struct Other {
    buffer: Buffer,
    context: Context,
    multi_receive: Option<MultiReceiveId>,
    /// `None` for a multi-receive buffer, which stands for ever.
    since: Option<Nanos>,
    was_reported: bool,
}

impl PostedReceive {
    #[inline]
    pub fn new(buffer: &Buffer, context: Context, now: Nanos) -> Self {
        let extent = match *buffer.extents() {
            [] => Extent::default(),
            [extent] if !extent.is_on_device() => extent,
            _ => {
                return Self::Other(Box::new(Other {
                    buffer: *buffer,
                    context,
                    multi_receive: None,
                    since: Some(now),
                    was_reported: false,
                }));
            }
        };
        let Context { token, quiet } = context;
        Self::Single {
            extent,
            token,
            quiet,
            since_ms: (now / MILLIS) as u32,
            was_reported: false,
        }
    }

    /// For a multi-receive buffer.
    pub fn many(context: Context, multi_receive: MultiReceiveId) -> Self {
        Self::Other(Box::new(Other {
            buffer: Buffer::default(),
            context,
            multi_receive: Some(multi_receive),
            since: None,
            was_reported: false,
        }))
    }

    #[inline(always)]
    pub fn as_single(&self) -> Option<(Extent, Context)> {
        match *self {
            Self::Single { extent, .. } => Some((extent, self.context())),
            Self::Other(_) => None,
        }
    }

    #[inline]
    pub fn buffer(&self) -> Buffer {
        match self {
            Self::Single { extent, .. } => Buffer::single(extent.address, extent.len),
            Self::Other(other) => other.buffer,
        }
    }

    #[inline]
    pub fn context(&self) -> Context {
        match *self {
            Self::Single { token, quiet, .. } => Context { token, quiet },
            Self::Other(ref other) => other.context,
        }
    }

    #[inline]
    pub fn multi_receive(&self) -> Option<MultiReceiveId> {
        match self {
            Self::Single { .. } => None,
            Self::Other(other) => other.multi_receive,
        }
    }

    /// How long it has waited.
    pub fn age(&self, now: Nanos) -> Option<Nanos> {
        match self {
            Self::Single { since_ms, .. } => {
                let ms = ((now / MILLIS) as u32).wrapping_sub(*since_ms);
                Some(Nanos::from(ms) * MILLIS)
            }
            Self::Other(other) => other.since.map(|since| now - since),
        }
    }

    pub fn was_reported(&self) -> bool {
        match self {
            Self::Single { was_reported, .. } => *was_reported,
            Self::Other(other) => other.was_reported,
        }
    }

    pub fn mark_reported(&mut self) {
        match self {
            Self::Single { was_reported, .. } => *was_reported = true,
            Self::Other(other) => other.was_reported = true,
        }
    }
}

//! Sends and one-sided operations, and when they leave.
//!
//! A lone message leaves within its call. Only once a batch is evident are messages held, until
//! a packet is full or the engine is next flushed.

use super::Engine;
use crate::completion::{Context, Refusal};
use crate::connection::Queued;
use crate::ids::{Nanos, PeerId};
use crate::io::Io;
use crate::request::{OneSided, Send};
use crate::tuning::BATCH_GAP;
use crate::wire::frame::Target;

/// Sends with no pause and no progress call between them.
#[derive(Default)]
pub struct Batch {
    number: u64,
    pub last_send: Nanos,
    pub is_held: bool,
}

impl Engine {
    #[inline(always)]
    pub fn send(&mut self, io: &mut impl Io, send: &Send) -> Result<(), Refusal> {
        match self.send_on_node(io, send) {
            true => Ok(()),
            false => self.send_in_full(io, send),
        }
    }

    #[inline(never)]
    fn send_in_full(&mut self, io: &mut impl Io, send: &Send) -> Result<(), Refusal> {
        let (connection, mut env) = self.enter(io, send.peer);
        let queued = connection.send(send, &mut env)?;
        self.shared.stats.sends += 1;
        self.dispatch(io, send.peer, queued, send.has_more);
        Ok(())
    }

    /// `data` is remote CQ data.
    pub fn one_sided(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        work: &OneSided,
        target: Target,
        data: Option<u64>,
        context: Context,
    ) -> Result<(), Refusal> {
        let (connection, mut env) = self.enter(io, peer);
        connection.one_sided(work, target, data, context, &mut env)?;
        self.dispatch(io, peer, Queued::WithOthers, false);
        Ok(())
    }

    /// Whether messages wait for a flush that nothing else would prompt.
    #[inline]
    pub fn holds_batch(&self) -> bool {
        self.batch.is_held
    }

    /// The application has turned to something else than sending.
    #[inline]
    pub fn end_batch(&mut self) {
        self.batch.number += 1;
    }

    /// Whether all that was begun towards the peer is over.
    pub fn is_quiet(&self, peer: PeerId) -> bool {
        let work = self.transfers.work(peer);
        work.sends + work.one_sided == 0 && self.connections[peer].is_acknowledged()
    }

    /// Sends what was just queued, or holds it for company.
    #[inline]
    fn dispatch(&mut self, io: &mut impl Io, peer: PeerId, queued: Queued, has_more: bool) {
        let Some(link) = self.connections[peer].net() else {
            return self.flush(io);
        };
        let (batch, shared) = (&mut self.batch, &mut self.shared);
        // While a batch is held a flush is near, and ends one that has paused.
        if !batch.is_held && shared.tick(io) > batch.last_send + BATCH_GAP {
            batch.number += 1;
        }
        if link.holds_for_batch(batch.number, has_more) {
            batch.is_held = true;
            return;
        }
        if batch.is_held {
            shared.tick(io);
        }
        let (connection, mut env) = self.enter(io, peer);
        let has_left = match (queued, connection.net()) {
            (Queued::Alone(cost), Some(link)) => link.send_fast(cost, &mut env),
            _ => false,
        };
        if !has_left {
            self.flush_peer(io, peer);
        }
        self.batch.last_send = self.tick(io);
    }
}

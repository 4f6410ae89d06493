//! Sends and one-sided operations, and when they leave.
//!
//! A lone message leaves within its call. Only once a batch is evident are messages held, until
//! a packet is full or the engine is next flushed.

use super::Engine;
use crate::completion::{Completion, Context, Operation, Refusal};
use crate::connection::Fast;
use crate::ids::{Nanos, PeerId};
use crate::io::{Clock, Io};
use crate::request::{Level, OneSided, Send};
use crate::shared::{Env, Shared};
use crate::tuning::BATCH_GAP;
use crate::wire::frame::Target;

/// Sends with no pause and no progress call between them.
#[derive(Default)]
pub struct Batch {
    number: u64,
    /// Zero before the first.
    pub last_send: Nanos,
    pub is_held: bool,
}

impl Batch {
    /// While a batch is held a flush is near, and ends one that has paused.
    #[inline(always)]
    fn note_send(&mut self, shared: &mut Shared, clock: &mut impl Clock) {
        if !self.is_held && shared.tick(clock) > self.last_send + BATCH_GAP {
            self.number += 1;
        }
    }
}

impl Engine {
    #[inline(always)]
    pub fn send(&mut self, io: &mut impl Io, send: &Send) -> Result<(), Refusal> {
        let is_on_host = !send.buffer.is_on_device();
        match is_on_host && (self.send_on_node(io, send) || self.send_fast(io, send)) {
            true => Ok(()),
            false => self.send_in_full(io, send),
        }
    }

    /// False leaves all as it was.
    #[inline(always)]
    fn send_fast(&mut self, io: &mut impl Io, send: &Send) -> bool {
        let link = self.connections[send.peer].open_net();
        let Some(link) = link.filter(|_| send.level == Level::Copied) else {
            return false;
        };
        let (batch, shared) = (&mut self.batch, &mut self.shared);
        // A first send cannot be held, so it need not know the time.
        if !(shared.settings.is_on_nics && batch.last_send == 0) {
            batch.note_send(shared, io);
        }
        let mut env = Env {
            io,
            shared,
            transfers: &mut self.transfers,
            interest: self.matcher.interest(),
        };
        let Some(outcome) = link.send_fast(send, batch.number, &mut env) else {
            return false;
        };
        env.shared.stats.sends += 1;
        if let Some(context) = send.context {
            env.complete(Completion {
                len: send.buffer.len(),
                ..Completion::new(context, Operation::Send, send.envelope)
            });
        }
        match outcome {
            Fast::Held => batch.is_held = true,
            Fast::Sent if env.shared.settings.is_on_nics => batch.last_send = env.shared.now,
            Fast::Sent => self.batch.last_send = self.tick(io),
            Fast::Due => self.flush_sent(io, send.peer),
        }
        true
    }

    #[inline(never)]
    fn send_in_full(&mut self, io: &mut impl Io, send: &Send) -> Result<(), Refusal> {
        let (connection, mut env) = self.enter(io, send.peer);
        connection.send(send, &mut env)?;
        self.shared.stats.sends += 1;
        self.dispatch(io, send.peer, send.has_more);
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
        self.dispatch(io, peer, false);
        Ok(())
    }

    /// Whether messages wait for a flush that nothing else would prompt.
    #[inline]
    pub fn holds_batch(&self) -> bool {
        self.batch.is_held
    }

    /// The packets with frames that have left so far.
    #[inline]
    pub fn data_packets(&self) -> u64 {
        self.shared.stats.data_packets
    }

    /// Those, if this endpoint is on NICs.
    #[inline]
    pub fn nic_packets(&self) -> u64 {
        self.data_packets() * u64::from(self.shared.settings.is_on_nics)
    }

    /// The application has turned to something else than sending.
    #[inline]
    pub fn end_batch(&mut self) {
        self.batch.number += 1;
        self.batch.last_send = 0;
    }

    /// Whether all that was begun towards the peer is over.
    pub fn is_quiet(&self, peer: PeerId) -> bool {
        let work = self.transfers.work(peer);
        work.sends + work.one_sided == 0 && self.connections[peer].is_acknowledged()
    }

    /// Sends what was just queued, or holds it for company.
    #[inline]
    fn dispatch(&mut self, io: &mut impl Io, peer: PeerId, has_more: bool) {
        let Some(link) = self.connections[peer].net() else {
            return self.flush(io);
        };
        let (batch, shared) = (&mut self.batch, &mut self.shared);
        batch.note_send(shared, io);
        match link.holds_for_batch(batch.number, has_more, &shared.settings.batching) {
            true => batch.is_held = true,
            false => self.flush_sent(io, peer),
        }
    }

    #[inline(never)]
    fn flush_sent(&mut self, io: &mut impl Io, peer: PeerId) {
        if self.batch.is_held || self.batch.last_send == 0 {
            self.tick(io);
        }
        self.flush_peer(io, peer);
        self.batch.last_send = self.tick(io);
    }
}

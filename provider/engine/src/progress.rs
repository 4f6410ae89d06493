//! The loop that joins an engine to its transport: what is polled when, and how an endpoint closes.
//!
//! The provider and the simulator both run this one.

use crate::engine::Engine;
use crate::ids::Nanos;
use crate::io::{Action, Io};
use crate::tuning::{
    BARE_SPINNING, GOODBYE_TIME, LINGERING_LOOKS, QUICK_POLLS, QUICK_SOCKET_POLLS, SENDERS_PACKETS,
    SENDERS_PROGRESS, SPINNING,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It has been back at once lately, and all its traffic is within the node. Only rings are polled so.
    Spinning,
    /// The caller will be back at once, so what is idle may wait for its turn.
    Polling,
    /// It may sleep next, so nothing waits.
    Thorough,
}

/// The receiving half of an endpoint's I/O, which also owns the sending half and does the slow work.
pub trait Transport {
    type Tx: Io;

    fn tx(&mut self) -> &mut Self::Tx;
    /// Hands the engine what the rings hold. True when there was something, as with the next.
    fn poll_rings(&mut self, engine: &mut Engine, pace: Pace) -> bool;
    /// `had_records` if the rings have had traffic since the last call.
    fn poll_rails(&mut self, engine: &mut Engine, pace: Pace, had_records: bool) -> bool;
    /// As that, for the rails that have traffic. A stale clock is read only if something has come.
    fn poll_busy_rails(&mut self, engine: &mut Engine, is_clock_stale: bool) -> bool;
    /// Whether there is traffic.
    fn may_poll_quickly(&self, now: Nanos) -> bool;
    /// Whether some of it is on a rail whose poll is a system call.
    fn has_busy_socket(&self) -> bool;
    fn run(&mut self, engine: &mut Engine, action: Action);
    /// From now on [`Self::has_sent_all`] must know of every packet.
    fn track_sends(&mut self);
    fn has_sent_all(&mut self) -> bool;
}

#[derive(Clone, Copy)]
enum Phase {
    Running,
    /// What was reported sent has yet to arrive.
    Draining,
    /// The goodbyes have yet to be answered.
    Parting,
    /// The rails have until then to send what is left.
    Leaving(Nanos),
}

pub struct ProgressLoop<T> {
    pub engine: Engine,
    pub transport: T,
    phase: Phase,
    had_records: bool,
    /// So many more polls look at neither the clock nor the idle rails.
    quick_polls: u32,
    /// How often each of them looks at the busy ones.
    looks: u32,
    last_full_poll: Nanos,
    packets_at_poll: u64,
    packets_at_full_poll: u64,
}

impl<T: Transport> ProgressLoop<T> {
    pub fn new(engine: Engine, transport: T) -> Self {
        Self {
            engine,
            transport,
            phase: Phase::Running,
            had_records: false,
            quick_polls: 0,
            looks: 1,
            last_full_poll: 0,
            packets_at_poll: 0,
            packets_at_full_poll: 0,
        }
    }

    /// Runs one of the application's calls.
    #[inline(always)]
    pub fn call<R>(&mut self, call: impl FnOnce(&mut Engine, &mut T::Tx) -> R) -> R {
        let outcome = call(&mut self.engine, self.transport.tx());
        self.run_actions();
        outcome
    }

    /// Hands in what has arrived, and lets the engine act. True when something had.
    #[inline(always)]
    pub fn progress(&mut self, pace: Pace) -> bool {
        let is_quick = self.quick_polls > 0 && pace == Pace::Polling;
        let ring_pace = match is_quick && !self.transport.has_busy_socket() {
            true => Pace::Spinning,
            false => pace,
        };
        let mut has_found = self.transport.poll_rings(&mut self.engine, ring_pace);
        self.had_records |= has_found;
        if is_quick && self.engine.is_flushed() {
            self.quick_polls -= 1;
            if self.poll_busy_rails(has_found) {
                has_found = true;
                self.engine.flush(self.transport.tx());
            }
        } else {
            has_found |= self.poll_fully(pace);
        }
        self.packets_at_poll = self.engine.nic_packets();
        self.run_actions();
        has_found
    }

    /// The application has stopped sending, so nothing is held any longer.
    #[inline]
    pub fn end_batch(&mut self) {
        self.engine.end_batch();
        self.flush_batch();
    }

    #[inline]
    pub fn flush_batch(&mut self) {
        if self.engine.holds_batch() {
            self.call(|engine, tx| {
                engine.tick(tx);
                engine.flush(tx);
            });
        }
    }

    /// A program that only sends still needs progress now and then, for its acknowledgements.
    #[inline]
    pub fn is_overdue(&self) -> bool {
        self.engine.now() > self.last_full_poll + SENDERS_PROGRESS
            || self.engine.nic_packets() > self.packets_at_poll + SENDERS_PACKETS
    }

    /// The caller then makes progress until [`Self::has_closed`].
    pub fn begin_close(&mut self) {
        self.phase = Phase::Draining;
        self.transport.track_sends();
        self.call(|engine, tx| engine.begin_close(tx));
    }

    /// True once what was reported sent has arrived or its peer is lost, and the goodbyes are answered.
    pub fn has_closed(&mut self) -> bool {
        if matches!(self.phase, Phase::Draining) && self.call(|engine, tx| engine.has_drained(tx)) {
            self.call(|engine, tx| engine.say_goodbye(tx));
            self.phase = Phase::Parting;
        }
        if matches!(self.phase, Phase::Parting) && self.engine.has_parted() {
            self.phase = Phase::Leaving(self.engine.tick(self.transport.tx()) + GOODBYE_TIME);
        }
        let Phase::Leaving(until) = self.phase else {
            return false;
        };
        self.transport.has_sent_all() || self.engine.now() > until
    }

    /// A caller that does nothing but poll spends half of each round outside the rail, and sees
    /// nothing there.
    #[inline(always)]
    fn poll_busy_rails(&mut self, has_found: bool) -> bool {
        if has_found || self.looks == 1 {
            return self.transport.poll_busy_rails(&mut self.engine, true);
        }
        self.engine.tick(self.transport.tx());
        (0..self.looks).any(|_| self.transport.poll_busy_rails(&mut self.engine, false))
    }

    #[inline(never)]
    fn poll_fully(&mut self, pace: Pace) -> bool {
        let now = self.engine.tick(self.transport.tx());
        let had_records = std::mem::take(&mut self.had_records);
        let has_found = self
            .transport
            .poll_rails(&mut self.engine, pace, had_records);
        self.engine.progress(self.transport.tx());
        let round = now - std::mem::replace(&mut self.last_full_poll, now);
        let is_spinning = round < SPINNING;
        // A send's time says nothing of the caller.
        let packets = self.engine.data_packets();
        let has_sent = std::mem::replace(&mut self.packets_at_full_poll, packets) != packets;
        if had_records || !is_spinning || !self.transport.has_busy_socket() {
            self.looks = 1;
        } else if !has_sent {
            self.looks = if round < BARE_SPINNING {
                LINGERING_LOOKS
            } else {
                1
            };
        }
        self.quick_polls = match is_spinning && self.transport.may_poll_quickly(now) {
            true if self.transport.has_busy_socket() => QUICK_SOCKET_POLLS,
            true => QUICK_POLLS,
            false => 0,
        };
        has_found
    }

    #[inline]
    fn run_actions(&mut self) {
        while let Some(action) = self.engine.next_action() {
            self.transport.run(&mut self.engine, action);
        }
    }
}

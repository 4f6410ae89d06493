//! An endpoint's I/O. The receiving half lends what has arrived to the engine, which meanwhile
//! sends through the other half. It also does the slow work that the engine hands back.

use plait_engine::{Action, Engine, Nanos, Notice, Pace, ProbeOutcome, Severity, Transport};

use super::polling::Poller;
use super::tx::Tx;
use crate::rail::Rail;
use crate::rail::connect_probe::ConnectProbes;
use crate::shm::RxRings;
use crate::{log, process};

pub struct EndpointIo {
    pub tx: Tx,
    pub rx_rings: RxRings,
    pub probes: ConnectProbes,
    poller: Poller,
}

impl EndpointIo {
    pub fn new(tx: Tx) -> Self {
        Self {
            tx,
            rx_rings: RxRings::default(),
            probes: ConnectProbes::default(),
            poller: Poller::default(),
        }
    }

    /// Until then a rail may touch the application's buffers, and needs libfabric.
    pub fn await_reopenings(&mut self) {
        self.tx
            .rails
            .iter_mut()
            .for_each(|rail| _ = rail.await_reopening());
    }
}

impl Transport for EndpointIo {
    type Tx = Tx;

    #[inline(always)]
    fn tx(&mut self) -> &mut Tx {
        &mut self.tx
    }

    #[inline]
    fn poll_rings(&mut self, engine: &mut Engine, pace: Pace) -> bool {
        self.rx_rings.poll(engine, &mut self.tx, pace)
    }

    #[inline]
    fn poll_rails(&mut self, engine: &mut Engine, pace: Pace, had_records: bool) -> bool {
        let (mut has_found, is_due_chores) =
            self.poller.poll(engine, &mut self.tx, pace, had_records);
        if self.tx.has_copies() {
            has_found |= self.poll_copies(engine);
        }
        if is_due_chores {
            if let Some(copier) = &mut self.tx.copier {
                copier.close_idle_imports(engine.now());
            }
            has_found |= self.rx_rings.accept(&self.tx.rings, engine.now());
            has_found |= self.poller.do_chores(engine, &mut self.tx);
            for (token, outcome) in self.probes.collect(engine.now()) {
                engine.on_connect_probe(&mut self.tx, token, outcome);
            }
        }
        has_found
    }

    #[inline]
    fn poll_busy_rails(&mut self, engine: &mut Engine, is_clock_stale: bool) -> bool {
        self.poller
            .poll_busy_rails(engine, &mut self.tx, is_clock_stale)
    }

    #[inline]
    fn has_busy_socket(&self) -> bool {
        self.poller.has_busy_socket()
    }

    #[inline]
    fn may_poll_quickly(&self, now: Nanos) -> bool {
        self.poller.may_poll_quickly(now) && !self.tx.has_copies()
    }

    #[cold]
    fn run(&mut self, engine: &mut Engine, action: Action) {
        match action {
            Action::Notify(Notice {
                severity: Severity::Alert,
                text,
            }) => {
                process::tell_of_descriptor_shortage();
                log::defer_alert(text);
            }
            Action::Notify(Notice {
                severity: Severity::Fatal,
                text,
            }) => {
                log::flush_and_wait();
                log::alert(text);
                process::end();
            }
            Action::Reopen(id) => {
                if let Some(outcome) = self.tx.rails[id.index()].begin_reopening() {
                    engine.on_reopened(&mut self.tx, id, outcome);
                }
            }
            Action::ConnectProbe { rail, to, token } => {
                let plan = self.tx.rails[rail.index()].plan();
                let ends = plan.and_then(|plan| plan.socket()).zip(to.socket());
                if !ends.is_some_and(|(from, to)| self.probes.start(from, to, token, engine.now()))
                {
                    engine.on_connect_probe(&mut self.tx, token, ProbeOutcome::Skipped);
                }
            }
            Action::CheckRing(session) => {
                if self.tx.rings.has_no_reader(session)
                    && self
                        .rx_rings
                        .is_drained(session, &self.tx.rings, engine.now())
                {
                    engine.on_ring_abandoned(&mut self.tx, session);
                }
            }
        }
    }

    fn track_sends(&mut self) {
        self.tx
            .rails
            .iter_mut()
            .filter_map(Rail::data_endpoint)
            .for_each(|endpoint| endpoint.stop_injecting());
    }

    fn has_sent_all(&mut self) -> bool {
        self.tx
            .rails
            .iter_mut()
            .filter_map(Rail::data_endpoint)
            .all(|endpoint| endpoint.outstanding == 0)
    }
}

//! The receiving half of a node's I/O, and the slow work that its engine hands back.

use plait_engine::*;

use super::host::{SimIo, address_of, port_at};
use super::network::{Arrival, Condition, Life, error, refused, unreachable};

/// As in the provider.
const PROBE_PATIENCE: Nanos = 500 * MILLIS;
const HOT_FOR: Nanos = MILLIS;

impl Transport for SimIo {
    type Tx = Self;

    fn tx(&mut self) -> &mut Self {
        self
    }

    fn poll_rings(&mut self, engine: &mut Engine, _: Pace) -> bool {
        let mut had_any = false;
        let numbers = Vec::from_iter(
            self.network.borrow().stations[self.node]
                .rings
                .keys()
                .copied(),
        );
        for number in numbers {
            let records = self.network.borrow_mut().ring(self.node, number).take();
            had_any |= !records.is_empty();
            for record in records {
                match self.ring_owners.get(&number) {
                    Some(&Some(session)) => engine.on_record(self, session, &record),
                    Some(None) => {}
                    None => {
                        engine.tick(self);
                        let owner = engine.on_first_record(self, &record);
                        self.ring_owners.insert(number, owner);
                    }
                }
            }
        }
        had_any
    }

    fn poll_rails(&mut self, engine: &mut Engine, _: Pace, had_records: bool) -> bool {
        let arrivals = std::mem::take(&mut self.network.borrow_mut().stations[self.node].inbox);
        let had_any = !arrivals.is_empty();
        if had_any || had_records {
            let is_cheap = !had_any || self.network.borrow().setup.speed.is_some();
            self.last_record = is_cheap.then_some(engine.now());
        }
        for arrival in arrivals {
            let call_time = self.network.borrow().setup.call_time;
            self.network.borrow_mut().spend(self.node, call_time);
            match arrival {
                Arrival::Packet(rail, bytes) => {
                    _ = engine.on_packet(self, RailId(rail as u8), &bytes)
                }
                Arrival::Chunk(_, chunk, outcome) => engine.on_chunk(self, chunk, outcome),
                Arrival::Read(_, token, op, outcome) => {
                    engine.on_read(self, token, op, outcome.as_deref().map_err(Clone::clone))
                }
                Arrival::PathError(_, token, error) => engine.on_path_error(self, token, error),
                Arrival::RailError(rail) => {
                    engine.on_rail_error(RailId(rail as u8), &error(5, "I/O error"))
                }
                Arrival::Copy(copy) => self.end_copy(engine, copy),
                Arrival::Gap(rail) => engine.on_gap(RailId(rail as u8)),
                Arrival::Probe(token, outcome) => engine.on_connect_probe(self, token, outcome),
                Arrival::SendProbe(token, route, outcome) => {
                    engine.on_send_probe(self, token, route, outcome)
                }
                Arrival::Reopened(rail) => {
                    let outcome = self.finish_reopening(rail);
                    engine.on_reopened(self, rail, outcome);
                }
            }
        }
        had_any
    }

    fn poll_busy_rails(&mut self, engine: &mut Engine, _: bool) -> bool {
        let network = self.network.borrow();
        let has_news =
            network.setup.speed.is_some() && !network.stations[self.node].inbox.is_empty();
        drop(network);
        has_news && {
            engine.tick(self);
            self.poll_rails(engine, Pace::Polling, false)
        }
    }

    fn may_poll_quickly(&self, now: Nanos) -> bool {
        self.last_record.is_some_and(|time| now < time + HOT_FOR)
    }

    fn has_busy_socket(&self) -> bool {
        false
    }

    fn run(&mut self, engine: &mut Engine, action: Action) {
        match action {
            Action::Notify(notice) => {
                let network = &mut *self.network.borrow_mut();
                network.trace(self.node, || notice.text.clone());
                network.stations[self.node]
                    .notices
                    .push((network.now, notice));
            }
            Action::Reopen(rail) => self.network.borrow_mut().begin_reopening(self.node, rail),
            Action::ConnectProbe { rail, to, token } => self.connect_probe(rail, &to, token),
            Action::CheckRing(session) if self.is_abandoned(session) => {
                engine.on_ring_abandoned(self, session)
            }
            Action::CheckRing(_) => {}
        }
    }

    fn track_sends(&mut self) {}

    /// What a node has sent still arrives after its exit.
    fn has_sent_all(&mut self) -> bool {
        true
    }
}

impl SimIo {
    fn is_abandoned(&self, session: SessionId) -> bool {
        let network = self.network.borrow();
        self.neighbour(session).is_some_and(|(node, _)| {
            let mut rings = network.stations[self.node].rings.values();
            network.stations[node].life != Life::Running
                && rings.all(|ring| ring.writer != node || ring.records.is_empty())
        })
    }

    fn finish_reopening(&mut self, rail: RailId) -> Result<RailAddress, RailError> {
        let network = &mut *self.network.borrow_mut();
        network.let_go_of_dropped(self.node, rail.index());
        let state = &mut network.stations[self.node].rails[rail.index()];
        state.is_reopening = false;
        state.is_closed = state.failing_reopens > 0;
        state.failing_reopens = state.failing_reopens.saturating_sub(1);
        let port = self.own_port(network, rail);
        port.map(|port| address_of(&network.setup, port))
            .map_err(|_| error(99, "cannot assign the address"))
    }

    fn connect_probe(&mut self, rail: RailId, to: &RailAddress, token: PathToken) {
        let network = &mut *self.network.borrow_mut();
        let Some(to) = port_at(to).filter(|to| network.has_rail(to.node, to.rail)) else {
            return network.hand(self.node, Arrival::Probe(token, ProbeOutcome::Skipped));
        };
        let there = network.wire(self.node, to.node, rail.index());
        let (there, latency) = (there.condition, there.latency);
        let back = network.wire(to.node, self.node, to.rail).condition;
        let is_lost = [there, back].into_iter().any(|wire| match wire {
            Condition::Retransmits(share) => network.chance(share),
            _ => false,
        });
        let is_cut = |wire| {
            matches!(
                wire,
                Condition::Drops | Condition::Stalls | Condition::Breaks
            )
        };
        let (delay, outcome) = match network.stations[to.node].life {
            _ if there == Condition::Breaks => (latency, ProbeOutcome::Failed(unreachable())),
            _ if is_lost || is_cut(there) || is_cut(back) => (PROBE_PATIENCE, ProbeOutcome::Silent),
            Life::Vanished => (PROBE_PATIENCE, ProbeOutcome::Silent),
            Life::Exited => (2 * latency, ProbeOutcome::Failed(refused())),
            Life::Running
                if to.opening == 0 && network.stations[to.node].rails[to.rail].has_lost_home =>
            {
                (2 * latency, ProbeOutcome::Failed(refused()))
            }
            Life::Running => (2 * latency, ProbeOutcome::Answered),
        };
        network.trace(self.node, || format!("probes {to:?}: {outcome:?}"));
        network.hand_after(delay, self.node, Arrival::Probe(token, outcome));
    }
}

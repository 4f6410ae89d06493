//! The endpoint's one budget for probes: pings and connect probes, to all peers together.
//!
//! Peers that find it spent wait in line, and are woken in turn. So the cost of probing does not
//! grow with their number, and none is passed over.

use std::collections::VecDeque;

use rustc_hash::FxHashSet;

use crate::ids::{MICROS, NEVER, Nanos, PeerId};

/// 4000 probes a second.
const INTERVAL: Nanos = 250 * MICROS;
/// How far ahead of that rate the budget may be spent, by urgency.
const BURST: [Nanos; 2] = [256 * INTERVAL, 128 * INTERVAL];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Urgency {
    /// Traffic waits for the answer.
    Urgent = 0,
    Routine = 1,
}

#[derive(Default)]
pub struct ProbeBudget {
    /// When all probes so far would have left, at the steady rate.
    spent_until: Nanos,
    lines: [VecDeque<PeerId>; 2],
    waiting: FxHashSet<(PeerId, Urgency)>,
    served: Option<PeerId>,
    /// Routine probes are put off, but not for ever.
    turns: u32,
}

impl ProbeBudget {
    /// If not, the peer is put in line.
    pub fn allows(&mut self, id: PeerId, urgency: Urgency, now: Nanos) -> bool {
        let class = urgency as usize;
        let is_allowed = self.served == Some(id)
            || self.lines[..=class].iter().all(VecDeque::is_empty)
                && self.spent_until < now + BURST[class];
        if !is_allowed && self.waiting.insert((id, urgency)) {
            self.lines[class].push_back(id);
        }
        is_allowed
    }

    /// For a probe that need not be made, and takes no place in line.
    pub fn has_room(&self, now: Nanos) -> bool {
        self.waiting.is_empty() && self.spent_until < now + BURST[Urgency::Routine as usize]
    }

    pub fn spend(&mut self, now: Nanos) {
        self.spent_until = self.spent_until.max(now) + INTERVAL;
    }

    /// The peer whose turn it is. It may send what is due, until the next call.
    pub fn serve_next(&mut self, now: Nanos) -> Option<PeerId> {
        self.served = None;
        if now >= self.next_turn() {
            self.turns = self.turns.wrapping_add(1);
            let [urgent, routine] = self.lines.each_ref().map(|line| !line.is_empty());
            let urgency = match urgent && !(routine && self.turns.is_multiple_of(4)) {
                true => Urgency::Urgent,
                false => Urgency::Routine,
            };
            let id = self.lines[urgency as usize].pop_front()?;
            self.waiting.remove(&(id, urgency));
            self.served = Some(id);
        }
        self.served
    }

    pub fn next_turn(&self) -> Nanos {
        let first_line = self.lines.iter().position(|line| !line.is_empty());
        first_line.map_or(NEVER, |class| self.spent_until.saturating_sub(BURST[class]))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ids::SECONDS;

    /// Each peer wants one probe at the start. Returns them in the order served, and the end.
    fn serve(wishes: impl Iterator<Item = (u32, Urgency)>) -> (Vec<u32>, Nanos) {
        let (mut budget, mut now, mut served) = (ProbeBudget::default(), SECONDS, Vec::new());
        for (peer, urgency) in wishes {
            if budget.allows(PeerId(peer), urgency, now) {
                budget.spend(now);
                served.push(peer);
            }
        }
        while budget.next_turn() != NEVER {
            now = now.max(budget.next_turn());
            while let Some(id) = budget.serve_next(now) {
                assert!(budget.allows(id, Urgency::Routine, now));
                budget.spend(now);
                served.push(id.0);
            }
        }
        (served, now - SECONDS)
    }

    #[test]
    fn many_peers_are_served_in_order_and_at_the_budgets_rate() {
        let (served, took) = serve((0..8000).map(|peer| (peer, Urgency::Routine)));
        assert_eq!(served, Vec::from_iter(0..8000));
        assert!((19 * SECONDS / 10..2 * SECONDS).contains(&took), "{took}");
    }

    #[test]
    fn an_urgent_probe_passes_the_routine_ones_that_wait() {
        let routine = (0..1000).map(|peer| (peer, Urgency::Routine));
        let (served, _) = serve(routine.chain([(1000, Urgency::Urgent)]));
        assert_eq!(served.iter().position(|&peer| peer == 1000), Some(128));
    }

    #[test]
    fn urgent_probes_do_not_starve_the_others() {
        let urgent = (0..1000).map(|peer| (peer, Urgency::Urgent));
        let (served, _) = serve(urgent.chain([(1000, Urgency::Routine)]));
        assert!(served[..265].contains(&1000));
    }
}

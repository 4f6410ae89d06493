//! What the policy is shown of the paths, and what it answers.

use plait_policies::{Flow, Load, Placement as Piece, RailPolicy, RailState};

use super::NetLink;
use super::path::{Direction, Path};
use crate::ids::RailId;
use crate::limits::MAX_CTS;
use crate::rail::Network;
use crate::shared::Shared;
use crate::tuning::{NIC_JITTER, NIC_NOISE, NIC_PIECE_COST, SOCKET_CHUNK_COST, SOCKET_PACKET_COST};

/// Where the policy puts the next piece, and how long that may be.
pub struct Placement {
    pub path: usize,
    pub len: usize,
    pub has_room: bool,
}

impl Placement {
    pub fn whole(path: usize) -> Self {
        Self {
            path,
            len: usize::MAX,
            has_room: true,
        }
    }
}

fn piece_cost_ns(path: &Path, direction: Direction, state: &RailState) -> f64 {
    match path.out.speed.is_seeded() {
        // Behind a backlog, fine cuts gain nothing.
        true => (state.in_flight as f64 / state.bytes_per_ns / 4.0)
            .clamp(NIC_PIECE_COST as f64, 8.0 * NIC_PIECE_COST as f64),
        false if direction == Direction::Out => SOCKET_PACKET_COST as f64,
        false => SOCKET_CHUNK_COST as f64,
    }
}

impl NetLink {
    /// Asks the policy. `None` when no path is up.
    pub(super) fn place(
        &self,
        direction: Direction,
        tag: u64,
        load: &Load,
        shared: &mut Shared,
    ) -> Option<Placement> {
        self.survey(direction, shared);
        self.ask_policy(direction, tag, load, shared)
    }

    /// Fills the endpoint's view with this peer's paths.
    pub(super) fn survey(&self, direction: Direction, shared: &mut Shared) {
        let Network { rails, view, .. } = &mut shared.network;
        let is_near = |rail: RailId| rails[rail.index()].entry.near;
        self.paths.describe(direction, is_near, shared.now, view);
        let paths = || self.paths.order().iter().map(|&index| &self.paths[index]);
        if shared.settings.is_on_nics {
            ignore_noise(view, paths().map(|path| path.out.speed.nominal()));
        }
        for (state, path) in view.iter_mut().zip(paths()) {
            state.piece_cost_ns = piece_cost_ns(path, direction, state);
        }
    }

    /// Brings the view of incoming chunks up to date, after one was cleared on that path.
    pub(super) fn resurvey(&self, index: usize, shared: &mut Shared) {
        let mut states = shared.network.view.iter_mut().zip(self.paths.order());
        if let Some((state, _)) = states.find(|(_, other)| **other == index) {
            let (path, inbound) = (&self.paths[index], &self.paths[index].inbound);
            state.in_flight = path.chunk_bytes_in_flight(shared.now);
            state.has_room = inbound.expected_bytes < path.window(Direction::In)
                && inbound.expected.len() < MAX_CTS;
            state.piece_cost_ns = piece_cost_ns(path, Direction::In, state);
        }
    }

    /// As [`Self::place`], with the view as it is.
    pub(super) fn ask_policy(
        &self,
        direction: Direction,
        tag: u64,
        load: &Load,
        shared: &mut Shared,
    ) -> Option<Placement> {
        let flow = self.flow(direction, tag, shared)?;
        let Network { policy, view, .. } = &mut shared.network;
        self.resolve(policy.place(&flow, load, view), view)
    }

    /// Has the policy cut one incoming message, with the view as it is.
    pub(super) fn plan_chunks(&self, tag: u64, load: &Load, shared: &mut Shared) {
        if let Some(flow) = self.flow(Direction::In, tag, shared) {
            let Network {
                policy, view, plan, ..
            } = &mut shared.network;
            make_plan(&mut **policy, &flow, load, view, plan);
        }
    }

    pub(super) fn next_planned(&self, shared: &mut Shared) -> Option<Placement> {
        self.resolve(shared.network.plan.pop()?, &shared.network.view)
    }

    /// `None` when there is nothing to choose from.
    #[inline]
    fn flow(&self, direction: Direction, tag: u64, shared: &Shared) -> Option<Flow> {
        let Network { policy, view, .. } = &shared.network;
        view.iter().find(|rail| rail.usable)?;
        let (me, peer) = (shared.me.number, self.session.address.number);
        let mut flow = Flow::default();
        (flow.source, flow.source_on_node, flow.destination) = match direction {
            Direction::Out => (me, shared.settings.rank_on_node, peer),
            Direction::In => (peer, self.session.greeting?.rank_on_node, me),
        };
        flow.tag = if policy.reads_tag() { tag } else { 0 };
        flow.turn = self.placed[direction as usize];
        Some(flow)
    }

    #[inline]
    fn resolve(&self, answer: Piece, view: &[RailState]) -> Option<Placement> {
        let first = answer.rail.min(view.len());
        let chosen = (first..view.len())
            .chain(0..first)
            .find(|&index| view[index].usable)?;
        Some(Placement {
            path: self.paths.order()[chosen],
            len: answer.len,
            has_room: view[chosen].has_room,
        })
    }
}

/// At least one piece, and the next one last.
fn make_plan(
    policy: &mut dyn RailPolicy,
    flow: &Flow,
    load: &Load,
    view: &[RailState],
    plan: &mut Vec<Piece>,
) {
    policy.plan(flow, load, view, plan);
    if plan.is_empty() {
        plan.push(policy.place(flow, load, view));
    }
    plan.reverse();
}

/// At a NIC's speed, what is measured is mostly the two ends' software. So sound NICs are shown as
/// they should be, which also gives a buffer the same cuts each time.
fn ignore_noise(view: &mut [RailState], nominals: impl Iterator<Item = Option<f64>> + Clone) {
    let (mut best_share, mut best_latency) = (0.0_f64, f64::MAX);
    for (state, nominal) in view.iter().zip(nominals.clone()) {
        if let Some(nominal) = nominal.filter(|_| state.usable) {
            best_share = best_share.max(state.bytes_per_ns / nominal);
            best_latency = best_latency.min(state.latency_ns);
        }
    }
    for (state, nominal) in view.iter_mut().zip(nominals) {
        let Some(nominal) = nominal.filter(|_| state.usable) else {
            continue;
        };
        let speed = state.bytes_per_ns / best_share;
        state.bytes_per_ns = if speed >= NIC_NOISE * nominal {
            nominal
        } else {
            speed
        };
        if state.latency_ns <= (best_latency / NIC_NOISE).max(best_latency + NIC_JITTER as f64) {
            state.latency_ns = best_latency;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_with_an_empty_plan_is_asked_for_one_piece() {
        struct Undecided;
        impl RailPolicy for Undecided {
            fn place(&mut self, _: &Flow, _: &Load, _: &[RailState]) -> Piece {
                Piece::whole(1)
            }
            fn plan(&mut self, _: &Flow, _: &Load, _: &[RailState], _: &mut Vec<Piece>) {}
        }
        let (flow, load, mut plan) = Default::default();
        make_plan(&mut Undecided, &flow, &load, &[], &mut plan);
        assert_eq!(plan, [Piece::whole(1)]);
    }

    #[test]
    fn nics_that_differ_by_noise_look_alike_and_a_slow_one_does_not() {
        let mut view = [(10.0, 2000.0), (8.0, 5900.0), (2.0, 9000.0), (0.1, 2100.0)].map(|it| {
            let mut state = RailState::default();
            (state.usable, state.bytes_per_ns, state.latency_ns) = (true, it.0, it.1);
            state
        });
        ignore_noise(
            &mut view,
            [Some(20.0), Some(20.0), Some(20.0), None].into_iter(),
        );
        assert_eq!(
            view.map(|state| (state.bytes_per_ns, state.latency_ns)),
            [(20.0, 2000.0), (20.0, 2000.0), (4.0, 9000.0), (0.1, 2100.0)]
        );
    }
}

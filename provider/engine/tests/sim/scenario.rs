//! Turns a seed into a job and its misfortunes, and runs it.
//!
//! Each job is a correct program, and each pair of nodes is left a way to talk, at once or in the
//! end. So everything must complete, and only what involves a node that is ended may fail.

use fastrand::Rng;
use plait_engine::limits::{HEADER_RESERVE, INJECT_SIZE, MAX_BODY, MAX_PACKET, MAX_SHARE, WINDOW};
use plait_engine::{Level, MICROS, MILLIS, Nanos, OnFailure, RailClass, SECONDS};

use crate::world::{Cancels, Condition, Device, Life, Place, Scar, Setup, Task, WINDOW_LEN, World};

/// How long a job may go on after the last thing that is done to it.
const RECOVERY: Nanos = 30 * SECONDS;

/// So long that sessions fall idle, and are ended.
const LONG_SPAN: Nanos = 20 * SECONDS;

#[derive(Debug)]
enum Action {
    Post(usize, Task),
    Wire([usize; 3], Condition, Nanos),
    Speed([usize; 3], f64),
    BreakRail(usize, usize, u32),
    SpoilChunk(usize, usize),
    Conceal(usize),
    Pause(usize, Nanos),
    Congest(usize, bool),
    End(usize, Life),
    Close(usize),
    Remove(usize, usize),
}

struct Scenario {
    rng: Rng,
    setup: Setup,
    /// Operations and faults begin within this time.
    span: Nanos,
    /// The node that will be ended.
    victim: Option<usize>,
    actions: Vec<(Nanos, Action)>,
}

fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Each order of magnitude is as likely as the next.
fn spread(rng: &mut Rng, least: u64, most: u64) -> u64 {
    (least as f64 * (most as f64 / least as f64).powf(rng.f64())) as u64
}

fn setup(seed: u64, rng: &mut Rng) -> Setup {
    let is_wide = rng.u8(..250) == 0;
    let rails = if is_wide {
        rng.usize(5..=20)
    } else {
        rng.usize(1..=4)
    };
    let (class, scar) = match rng.u8(..8) {
        0 => (RailClass::Nic, Scar::None),
        1 => (RailClass::Nic, Scar::Errors),
        2 => (RailClass::Nic, Scar::Gap),
        _ => (RailClass::Socket, Scar::None),
    };
    Setup {
        seed,
        nodes: match rng.u8(..250) {
            0 if !is_wide => rng.usize(6..=24),
            1..80 => rng.usize(3..=5),
            _ => 2,
        },
        per_machine: pick(rng, &[1, 1, 1, 2]),
        rails,
        missing_rails: rng.usize(..rails) * usize::from(rng.u8(..5) == 0),
        has_standby: seed.is_multiple_of(5),
        has_one_subnet: rng.u8(..4) == 0,
        policy: pick(rng, plait_policies::POLICIES).name,
        is_ordered: rng.u8(..8) > 0,
        eager_limit: pick(rng, &[1 << 10, 1 << 10, 16 << 10, 64 << 10]),
        timeout: pick(rng, &[None, Some(180 * SECONDS), Some(20 * SECONDS)]),
        stall_warn: pick(rng, &[None, None, None, Some(SECONDS)]),
        on_failure: OnFailure::Error,
        cores: pick(rng, &[None, None, Some(1), Some(2)]),
        slice: pick(rng, &[0, 0, 0, 100 * MICROS, 3 * MILLIS]),
        call_time: pick(rng, &[0, MICROS, 20 * MICROS]),
        reopen_time: pick(rng, &[0, 5 * MILLIS, 50 * MILLIS, 500 * MILLIS]),
        reaction: spread(rng, 200, 500 * MICROS),
        busy: pick(rng, &[0.0, 0.0, 0.02, 0.3]),
        copied_chunks: pick(rng, &[0.0, 0.5, 1.0]),
        cancels: pick(rng, &[Cancels::Never, Cancels::Unmatched]),
        unregistered: pick(rng, &[0.0, 0.0, 0.0, 0.0, 0.05, 1.0]),
        class,
        packet_limit: pick(rng, &[MAX_PACKET, MAX_PACKET, 16 << 10]),
        speed: pick(rng, &[None, Some(1.25), Some(25.0)]).filter(|_| class == RailClass::Nic),
        rdma_every: pick(rng, &[None, Some(1), Some(1), Some(2)])
            .filter(|_| class == RailClass::Nic),
        scar,
        resets: scar != Scar::Gap && rng.u8(..3) == 0,
        ring_size: pick(rng, &[20 << 10, 256 << 10]),
        pulls: rng.bool(),
        blind_node: (rng.u8(..8) == 0).then(|| rng.usize(..2)),
        extents: pick(rng, &[1, 4]),
        device: (seed % 4 == 3).then(|| Device {
            share: pick(rng, &[0.3, 1.0]),
            bytes_per_ns: pick(rng, &[0.01, 1.0, 100.0]),
            failing: pick(rng, &[0.0, 0.0, 0.1]),
            mappable: pick(rng, &[0.0, 0.5, 1.0]),
        }),
    }
}

impl Scenario {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let mut setup = setup(seed, &mut rng);
        let victim = (rng.u8(..6) == 0).then(|| rng.usize(..setup.nodes));
        if victim.is_some() {
            setup.timeout = Some(20 * SECONDS);
        }
        let mut scenario = Self {
            span: match rng.u8(..8) {
                0 if victim.is_none() => LONG_SPAN,
                _ => spread(&mut rng, 100 * MICROS, SECONDS),
            },
            rng,
            setup,
            victim,
            actions: Vec::new(),
        };
        scenario.plan_messages();
        scenario.plan_one_sided();
        scenario.plan_polling();
        scenario.plan_faults();
        scenario.plan_removals();
        scenario.actions.sort_by_key(|action| action.0);
        scenario
    }

    /// Moments cluster, so that things happen while others are under way.
    fn moment(&mut self) -> Nanos {
        if self.actions.is_empty() || self.rng.u8(..4) == 0 {
            return self.rng.u64(..self.span);
        }
        let other = self.actions[self.rng.usize(..self.actions.len())].0;
        other.min(self.span) + spread(&mut self.rng, 1, 500 * MICROS) - 1
    }

    fn soon(&mut self, action: Action) -> Nanos {
        let moment = self.moment();
        self.actions.push((moment, action));
        moment
    }

    fn pair(&mut self) -> (usize, usize) {
        let (nodes, rng) = (self.setup.nodes, &mut self.rng);
        let from = rng.usize(..nodes);
        let is_to_self = rng.u8(..30) == 0;
        (
            from,
            if is_to_self {
                from
            } else {
                (from + rng.usize(1..nodes)) % nodes
            },
        )
    }

    fn len(&mut self) -> usize {
        match self.rng.u8(..100) {
            0..5 => 0,
            5..10 => pick(&mut self.rng, &[1024, 8192, 16384, 65536]) + self.rng.usize(..2),
            10 => spread(&mut self.rng, 64 << 10, 1 << 20) as usize,
            _ => spread(&mut self.rng, 8, 48 << 10) as usize,
        }
    }

    /// All receives of a job are of one kind, so that none takes a message that another needs.
    fn plan_messages(&mut self) {
        let is_directed = self.victim.is_some() || self.rng.bool();
        let ignore = pick(&mut self.rng, &[0, 1, u64::MAX]);
        let has_untagged = !self.plan_multi_receive();
        for (from, to, len) in self.messages() {
            let tag = (!has_untagged || self.rng.u8(..5) > 0).then(|| self.rng.u64(..4));
            self.plan_send(from, to, tag, len);
            let receive = Task::Receive {
                from: is_directed.then_some(from),
                tag,
                ignore: if tag.is_some() { ignore } else { 0 },
                len: pick(&mut self.rng, &[len, len, len + 100, len / 2, len + 20_000]),
            };
            self.soon(Action::Post(to, receive));
        }
    }

    /// From, to and length. Now and then a flood, which uses up the credit or the window.
    fn messages(&mut self) -> Vec<(usize, usize, usize)> {
        let (count, lens) = match self.rng.u16(..1000) {
            0..4 => (1200, 600..1200),
            4 => (300, 8000..64_000),
            _ => {
                let count = self.rng.usize(1..24 + 2 * self.setup.nodes);
                let message = |_| (self.pair(), self.len());
                return (0..count)
                    .map(message)
                    .map(|((from, to), len)| (from, to, len))
                    .collect();
            }
        };
        let (from, to) = self.pair();
        if self.rng.u8(..4) > 0 {
            let relief = self.span + self.rng.u64(..50 * MILLIS);
            self.actions.push((0, Action::Congest(to, true)));
            self.actions.push((relief, Action::Congest(to, false)));
        }
        (0..count)
            .map(|_| (from, to, self.rng.usize(lens.clone())))
            .collect()
    }

    fn plan_send(&mut self, from: usize, to: usize, tag: Option<u64>, len: usize) {
        let is_injected = len <= INJECT_SIZE && self.rng.u8(..3) == 0;
        let level = match self.rng.u8(..4) {
            0 if !is_injected => Level::Delivered,
            1 if !is_injected => Level::Matched,
            _ => Level::Copied,
        };
        self.soon(Action::Post(
            from,
            Task::Send {
                to,
                tag,
                len,
                level,
                is_injected,
            },
        ));
    }

    /// Untagged messages of one length, and buffers that hold three each. False if there are none.
    fn plan_multi_receive(&mut self) -> bool {
        if self.victim.is_some() || self.rng.u8(..8) > 0 {
            return false;
        }
        let (to, len) = (self.pair().1, self.len().clamp(1, 100_000));
        for _ in 0..self.rng.usize(1..=3) {
            self.soon(Action::Post(
                to,
                Task::ReceiveMany {
                    len: 3 * len + len / 2,
                    least: len,
                },
            ));
            for _ in 0..3 {
                let from = self.pair().0;
                self.plan_send(from, to, None, len);
            }
        }
        true
    }

    fn plan_one_sided(&mut self) {
        for _ in 0..pick(&mut self.rng, &[0, 4, 20]) {
            let (from, to) = self.pair();
            let (place, len) = match self.rng.u8(..10) {
                0 => (Place::Nowhere, self.len()),
                1..7 if self.setup.is_ordered => {
                    let len = spread(&mut self.rng, 8, WINDOW_LEN as u64 + 1) as usize;
                    (
                        Place::Window(self.rng.usize(..=(WINDOW_LEN - len).min(16))),
                        len,
                    )
                }
                _ => (Place::Fresh, self.len()),
            };
            let task = match (self.rng.u8(..3), place) {
                (0, _) => Task::Write { to, place, len },
                (1, _) => Task::Read { to, place, len },
                (_, Place::Fresh) => Task::FetchAdd {
                    to,
                    place: Place::Counter,
                },
                _ => Task::FetchAdd { to, place },
            };
            self.soon(Action::Post(from, task));
        }
    }

    /// One node keeps reading another's window, and changes it now and then.
    fn plan_polling(&mut self) {
        if self.setup.rdma_every.is_none() || !self.setup.is_ordered || self.rng.bool() {
            return;
        }
        let ((from, to), pause) = (self.pair(), spread(&mut self.rng, MICROS, 20 * MILLIS));
        let mut time = self.moment();
        for _ in 0..40 {
            let (place, len) = (Place::Window(self.rng.usize(..16)), self.rng.usize(8..2000));
            let action = match self.rng.u8(..20) {
                0..3 => Action::Post(from, Task::Write { to, place, len }),
                3 => Action::Post(from, Task::FetchAdd { to, place }),
                4 => Action::Conceal(to),
                _ => Action::Post(from, Task::Read { to, place, len }),
            };
            time += pause * u64::from(self.rng.u8(..4) > 0);
            self.actions.push((time, action));
        }
    }

    /// A peer that has failed would be met again, which the ledger does not follow.
    fn plan_removals(&mut self) {
        let count = if self.span == LONG_SPAN {
            12
        } else {
            pick(&mut self.rng, &[0, 0, 2])
        };
        for _ in 0..count * usize::from(self.victim.is_none()) {
            let (node, other) = self.pair();
            self.soon(Action::Remove(node, other));
        }
    }

    fn plan_faults(&mut self) {
        // Either rail 0 is spared and the others may stay broken, or all are mended in the end.
        let is_one_spared = self.setup.rails > 1 && self.rng.bool();
        for _ in 0..pick(&mut self.rng, &[0, 1, 2, 4, 8]) {
            let (node, other) = self.pair();
            let rail = self.rng.usize(usize::from(is_one_spared)..self.setup.rails);
            match self.rng.u8(..12) {
                0 => {
                    let span = spread(&mut self.rng, MILLIS, SECONDS);
                    self.soon(Action::Pause(node, span));
                }
                1 if rail < self.setup.rails_of(node) => {
                    let failing_reopens = pick(&mut self.rng, &[0, 0, 1, 2]);
                    self.soon(Action::BreakRail(node, rail, failing_reopens));
                }
                2 => {
                    let speed = spread(&mut self.rng, 5, 5000) as f64 / 1000.0;
                    self.soon(Action::Speed([node, other, rail], speed));
                }
                3 if rail < self.setup.rails_of(node) => {
                    self.soon(Action::SpoilChunk(node, rail));
                }
                _ => self.plan_outage([node, other, rail], is_one_spared),
            }
        }
        if let Some(victim) = self.victim {
            let action = match self.rng.u8(..4) {
                0 => Action::End(victim, Life::Exited),
                1 => Action::End(victim, Life::Vanished),
                _ => Action::Close(victim),
            };
            self.soon(action);
        }
    }

    fn plan_outage(&mut self, [node, other, rail]: [usize; 3], may_last: bool) {
        let conditions = [
            Condition::Drops,
            Condition::Stalls,
            Condition::Stalls,
            Condition::Breaks,
            Condition::Misreports,
            Condition::Refuses,
            Condition::Lossy(0.05),
            Condition::Lossy(0.4),
            Condition::Retransmits(0.01),
            Condition::Retransmits(0.2),
            Condition::DropsAbove(1500),
        ];
        let condition = pick(&mut self.rng, &conditions);
        let wires = match self.rng.u8(..3) {
            0 => vec![[node, other, rail]],
            1 => vec![[node, other, rail], [other, node, rail]],
            _ => (0..self.setup.nodes)
                .flat_map(|other| [[node, other, rail], [other, node, rail]])
                .collect(),
        };
        let start = if self.rng.u8(..8) == 0 {
            0
        } else {
            self.moment()
        };
        // Some outlast the time after which a close speaks up.
        let longest = pick(&mut self.rng, &[2, 2, 2, 5]) * SECONDS;
        let span = spread(&mut self.rng, 100 * MICROS, longest);
        let backoff = pick(&mut self.rng, &[0, span]);
        let lasts = may_last && self.rng.bool();
        for wire in wires {
            self.actions.push((start, Action::Wire(wire, condition, 0)));
            if !lasts {
                let mend = Action::Wire(wire, Condition::Clear, backoff);
                self.actions.push((start + span, mend));
            }
        }
    }

    fn lay_wires(&mut self, world: &mut World) {
        let (nodes, rng) = (self.setup.nodes, &mut self.rng);
        for rail in 0..self.setup.rails {
            let speed = spread(rng, 10, 20_000) as f64 / 1000.0;
            let latency = spread(rng, MICROS, 2 * MILLIS);
            let jitter = pick(rng, &[0, 0, latency, 3 * MILLIS]);
            let duplicates = pick(rng, &[0.0, 0.0, 0.2]);
            for pair in 0..nodes * nodes {
                let mut wire = world.wire(pair / nodes, pair % nodes, rail);
                (wire.bytes_per_ns, wire.latency) = (speed, latency);
                (wire.jitter, wire.duplicates) = (jitter, duplicates);
            }
        }
    }
}

pub fn describe(seed: u64) -> String {
    format!("{:?}", Scenario::new(seed).setup)
}

/// Panics if the engine breaks a promise.
pub fn run(seed: u64) -> World {
    let mut scenario = Scenario::new(seed);
    let mut world = World::new(scenario.setup.clone());
    scenario.lay_wires(&mut world);
    for (time, action) in scenario.actions {
        if time > world.time() {
            world.run_for(time - world.time());
        }
        match action {
            Action::Post(node, task) => _ = world.post(node, task),
            Action::Wire(wire, condition, backoff) => world.set_wire(wire, condition, backoff),
            Action::Speed([from, to, rail], speed) => {
                world.wire(from, to, rail).bytes_per_ns = speed
            }
            Action::BreakRail(node, rail, failures) => world.break_rail(node, rail, failures),
            Action::SpoilChunk(node, rail) => world.spoil_chunk(node, rail),
            Action::Conceal(node) if world.is_running(node) => world.conceal(node),
            Action::Conceal(_) => {}
            Action::Pause(node, span) => world.pause(node, span),
            Action::Congest(node, is_congested) => world.set_congested(node, is_congested),
            Action::End(node, life) => world.end(node, life),
            Action::Close(node) => world.close(node),
            Action::Remove(node, other) => world.remove(node, other),
        }
    }
    // An application that is held up by a dead peer makes its later calls after the deadline.
    let deadlines = if scenario.victim.is_some() { 3 } else { 0 };
    world.finish(RECOVERY + deadlines * scenario.setup.timeout.unwrap_or(0));

    // Probes of dead paths make this the dearest check, and a stall warning keeps its timer.
    if scenario.setup.stall_warn.is_none() && seed.is_multiple_of(4) {
        world.fall_asleep(2 * RECOVERY);
    }

    let nodes = scenario.setup.nodes;
    for stats in (0..nodes).map(|node| world.stats(node)) {
        assert!(stats.deepest_reorder_bytes as usize <= WINDOW + MAX_BODY);
        assert!(stats.peak_unexpected_bytes <= nodes as u64 * (MAX_SHARE + HEADER_RESERVE));
    }
    world
}

//! Which node runs next: the one that has waited longest, as soon as a core is free.

use std::collections::BTreeSet;

use plait_engine::{NEVER, Nanos};

pub struct Scheduler {
    /// By node: when it wants to run, and before when it cannot.
    wishes: Vec<(Nanos, Nanos)>,
    queue: BTreeSet<(Nanos, usize)>,
    /// When each core is free. Without any, each node has its own.
    cores: Vec<Nanos>,
}

impl Scheduler {
    pub fn new(nodes: usize, cores: Option<usize>, now: Nanos) -> Self {
        Self {
            wishes: vec![(now, 0); nodes],
            queue: (0..nodes).map(|node| (now, node)).collect(),
            cores: vec![0; cores.unwrap_or(0)],
        }
    }

    pub fn wake(&mut self, node: usize, time: Nanos) {
        self.change(node, |wish| wish.0 = time.min(wish.0));
    }

    pub fn pause(&mut self, node: usize, until: Nanos) {
        self.change(node, |wish| wish.1 = until.max(wish.1));
    }

    /// The time and the node of the next turn.
    pub fn next(&self) -> (Nanos, usize) {
        let core = self.cores.iter().copied().min().unwrap_or(0);
        let first = self.queue.first();
        first.map_or((NEVER, 0), |&(time, node)| (time.max(core), node))
    }

    pub fn begin_turn(&mut self, node: usize) {
        self.change(node, |wish| wish.0 = NEVER);
    }

    pub fn end_turn(&mut self, node: usize, time: Nanos) {
        self.pause(node, time);
        if let Some(core) = self.cores.iter_mut().min() {
            *core = time;
        }
    }

    fn change(&mut self, node: usize, change: impl FnOnce(&mut (Nanos, Nanos))) {
        let wish = &mut self.wishes[node];
        let before = wish.0.max(wish.1);
        change(wish);
        let after = wish.0.max(wish.1);
        if after != before {
            self.queue.remove(&(before, node));
            self.queue.extend((after != NEVER).then_some((after, node)));
        }
    }
}

//! The oracles: what must hold of every operation, whatever the network does.
//!
//! A buffer is freed with its completion, so that any later use of it fails too.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use plait_engine::*;

use super::memory::pattern;
use super::network::Network;
use super::task::{Place, Task, Ticket, WINDOW_LEN};

/// How many earlier messages of its flow each message is compared with.
const ORDER_REACH: usize = 64;

pub struct Entry {
    node: usize,
    pub task: Task,
    pub buffer: Buffer,
    pub target: Target,
    pub is_done: bool,
    pub completions: Vec<Completion>,
    pub failure: Option<Arc<PeerFailure>>,
    /// What a read or a fetch must give.
    expected: Option<Vec<u8>>,
    /// The receive that took this message, and where it put it.
    taken_by: Option<(Ticket, u64)>,
    /// This message was reported sent before its sender closed.
    is_promised: bool,
    /// The target has reported this write.
    has_landed: bool,
}

/// A region, and what it holds once all that was issued is applied in that order.
struct Window {
    key: u64,
    model: Vec<u8>,
}

struct Counter {
    key: u64,
    additions: u64,
    fetched: BTreeSet<u64>,
}

#[derive(Default)]
pub struct Ledger {
    pub is_lenient: bool,
    entries: Vec<Entry>,
    /// Operations of nodes that are not excused.
    open: usize,
    excused: BTreeSet<usize>,
    /// By initiator and target.
    windows: BTreeMap<(usize, usize), Window>,
    counters: BTreeMap<usize, Counter>,
}

fn register(network: &mut Network, node: usize, content: &[u8], extents: usize) -> u64 {
    let region = network.memory.allocate(content.len(), extents);
    network.memory.store(&region, content);
    let regions = &mut network.stations[node].regions;
    regions.push(Some(region));
    regions.len() as u64 - 1
}

fn region(network: &Network, node: usize, key: u64) -> Buffer {
    network.stations[node].regions[key as usize].expect("the region is open")
}

fn word(bytes: &[u8]) -> u64 {
    u64::from_ne_bytes(bytes.try_into().unwrap())
}

/// Whether the receive fits the send.
fn takes(receive: &Entry, send: &Entry) -> bool {
    let Task::Send { to, tag: sent, .. } = send.task else {
        return false;
    };
    let (from, tag, ignore) = match receive.task {
        Task::Receive {
            from, tag, ignore, ..
        } => (from, tag, ignore),
        _ => (None, None, 0),
    };
    to == receive.node
        && from.is_none_or(|from| from == send.node)
        && tag.map(|tag| tag & !ignore) == sent.map(|tag| tag & !ignore)
}

impl Ledger {
    pub fn entry(&self, ticket: Ticket) -> &Entry {
        &self.entries[ticket.0]
    }

    pub fn is_settled(&self) -> bool {
        self.open == 0
    }

    pub fn excuse(&mut self, node: usize) {
        self.excused.insert(node);
        self.open = self.open_entries().count();
    }

    /// The messages that it was told are sent, and that went whole, must still arrive.
    pub fn close_endpoint(&mut self, node: usize) {
        self.excuse(node);
        for entry in self.entries.iter_mut().filter(|entry| entry.node == node) {
            entry.is_promised = entry.is_done && matches!(entry.task, Task::Send { .. });
        }
    }

    pub fn describe_open(&self) -> String {
        let describe = |(number, entry): (usize, &Entry)| {
            format!("\n  {number} at node {}: {:?}", entry.node, entry.task)
        };
        self.open_entries().take(8).map(describe).collect()
    }

    fn open_entries(&self) -> impl Iterator<Item = (usize, &Entry)> {
        let entries = self.entries.iter().enumerate();
        entries.filter(|(_, entry)| !entry.is_done && !self.excused.contains(&entry.node))
    }

    pub fn open(&mut self, network: &mut Network, node: usize, task: Task) -> Ticket {
        let number = self.entries.len();
        let extents = match task {
            Task::ReceiveMany { .. } => 1,
            _ => network.rng.usize(1..=network.setup.extents),
        };
        let buffer = network.memory.allocate(task.len(), extents);
        match task {
            Task::Send { .. } | Task::Write { .. } => network.memory.fill(&buffer, number),
            Task::FetchAdd { .. } => network.memory.store(&buffer, &1u64.to_ne_bytes()),
            _ => {}
        }
        let (target, expected) = self.aim(network, node, task);
        self.entries.push(Entry {
            node,
            task,
            buffer,
            target,
            expected,
            is_done: false,
            completions: Vec::new(),
            failure: None,
            taken_by: None,
            is_promised: false,
            has_landed: false,
        });
        self.open += usize::from(!self.excused.contains(&node));
        Ticket(number)
    }

    /// Where a one-sided operation goes, and what it must bring back.
    fn aim(&mut self, network: &mut Network, node: usize, task: Task) -> (Target, Option<Vec<u8>>) {
        let (number, len) = (self.entries.len(), task.len());
        let extents = network.rng.usize(1..=network.setup.extents);
        let at = |key, address| Target { key, address };
        let (Task::Write { to, place, .. }
        | Task::Read { to, place, .. }
        | Task::FetchAdd { to, place }) = task
        else {
            return (at(0, 0), None);
        };
        match place {
            Place::Nowhere => (at(u64::MAX, 0), None),
            Place::Fresh => {
                let content = pattern(number + 1, len);
                (
                    at(register(network, to, &content, extents), 0),
                    Some(content),
                )
            }
            Place::Counter => {
                let counter = self.counters.entry(to).or_insert_with(|| Counter {
                    key: register(network, to, &[0; 8], 1),
                    additions: 0,
                    fetched: BTreeSet::new(),
                });
                counter.additions += 1;
                (at(counter.key, 0), None)
            }
            Place::Window(offset) => {
                let window = self.windows.entry((node, to)).or_insert_with(|| {
                    let model = pattern(number + 1, WINDOW_LEN);
                    let key = register(network, to, &model, extents);
                    Window { key, model }
                });
                let bytes = &mut window.model[offset..][..len];
                let before = bytes.to_vec();
                match task {
                    Task::Write { .. } => bytes.copy_from_slice(&pattern(number, len)),
                    Task::FetchAdd { .. } => {
                        bytes.copy_from_slice(&word(&before).wrapping_add(1).to_ne_bytes());
                    }
                    _ => {}
                }
                (at(window.key, offset as u64), Some(before))
            }
        }
    }

    pub fn called(&mut self, network: &mut Network, ticket: Ticket, outcome: Result<(), Refusal>) {
        let Entry { node, task, .. } = self.entries[ticket.0];
        network.trace(node, || format!("{ticket:?} {task:?}: {outcome:?}"));
        match (outcome, task) {
            (Err(Refusal::Peer(failure)), _) => self.fail(ticket, failure),
            (Err(refusal), _) => panic!("{ticket:?} is refused: {refusal:?}"),
            (Ok(()), Task::Send { is_injected, .. }) if is_injected => {}
            (Ok(()), _) => return,
        }
        self.close(network, ticket);
    }

    pub fn complete(
        &mut self,
        network: &mut Network,
        node: usize,
        peer: Option<usize>,
        completion: Completion,
    ) {
        match completion.operation {
            Operation::RemoteWrite if self.is_lenient => return,
            Operation::RemoteWrite => return self.land(network, node, &completion),
            Operation::RemoteRead
            | Operation::RemoteAtomic
            | Operation::RemoteFetchingAtomic
            | Operation::RemoteAtomicRead => {
                return;
            }
            _ => {}
        }
        let ticket = Ticket(completion.context.token as usize);
        let entry = self.entry(ticket);
        assert!(
            entry.node == node && !entry.is_done,
            "{ticket:?} completes twice"
        );
        let is_last = completion.releases || !matches!(entry.task, Task::ReceiveMany { .. });
        if completion.operation == Operation::Receive && peer.is_some() && !self.is_lenient {
            self.take(network, ticket, peer, &completion);
        }
        match &completion.fault {
            _ if self.is_lenient => {}
            Some(Fault::Peer(failure)) => self.fail(ticket, failure.clone()),
            Some(Fault::CopyFailed) => {
                assert!(network.stations.iter().any(|it| it.device.is_broken))
            }
            fault => self.check_result(network, ticket, fault),
        }
        self.entries[ticket.0].completions.push(completion);
        if is_last {
            self.close(network, ticket);
        }
    }

    fn close(&mut self, network: &mut Network, ticket: Ticket) {
        let entry = &mut self.entries[ticket.0];
        entry.is_done = true;
        network.memory.free(&entry.buffer);
        self.open -= usize::from(!self.excused.contains(&entry.node));
    }

    fn fail(&mut self, ticket: Ticket, failure: Arc<PeerFailure>) {
        let entry = &mut self.entries[ticket.0];
        let is_excused = |node| self.is_lenient || self.excused.contains(&node);
        assert!(
            is_excused(entry.node) || entry.task.peer().is_some_and(is_excused),
            "{ticket:?} fails for no reason: {}",
            failure.text
        );
        entry.failure = Some(failure);
    }

    /// A receive has taken a message.
    fn take(
        &mut self,
        network: &mut Network,
        ticket: Ticket,
        peer: Option<usize>,
        got: &Completion,
    ) {
        let number = got.envelope.data.expect("a message has its number") as usize;
        let (receive, send) = (self.entry(ticket), &self.entries[number]);
        assert!(send.taken_by.is_none(), "message {number} arrives twice");
        assert!(takes(receive, send), "{ticket:?} takes message {number}");
        assert_eq!(peer, Some(send.node));
        if !matches!(got.fault, Some(Fault::Peer(_) | Fault::CopyFailed)) {
            let offset = (got.address - receive.buffer.address()) as usize;
            let len = send.buffer.len().min(receive.buffer.len() - offset);
            let overflow = send.buffer.len() - len;
            let fault = (overflow > 0).then_some(Fault::Truncated { overflow });
            assert_eq!((got.len, &got.fault), (len, &fault));
            let filled = receive.buffer.slice(offset, len).unwrap();
            let is_whole = network.memory.has_pattern(&filled, number);
            assert!(is_whole, "message {number} has wrong bytes");
        }
        self.entries[number].taken_by = Some((ticket, got.address));
    }

    /// A target reports a write.
    fn land(&mut self, network: &mut Network, node: usize, got: &Completion) {
        let number = got.envelope.data.expect("a write has its number") as usize;
        let entry = &mut self.entries[number];
        assert!(!entry.has_landed, "write {number} lands twice");
        entry.has_landed = true;
        if let Task::Write { place, .. } = entry.task
            && place == Place::Fresh
        {
            let region = region(network, node, entry.target.key);
            let is_whole = got.fault.is_some() || network.memory.has_pattern(&region, number);
            assert!(is_whole, "write {number} is reported before it has landed");
            network.memory.free(&region);
            network.stations[node].regions[entry.target.key as usize] = None;
        }
    }

    fn check_result(&mut self, network: &mut Network, ticket: Ticket, fault: &Option<Fault>) {
        let entry = &self.entries[ticket.0];
        let (to, place) = match entry.task {
            Task::Write { to, place, .. }
            | Task::Read { to, place, .. }
            | Task::FetchAdd { to, place } => (to, place),
            Task::Send { .. } => return assert_eq!(*fault, None),
            _ => return,
        };
        assert_eq!(*fault, (place == Place::Nowhere).then_some(Fault::Denied));
        let got = network.memory.read(&entry.buffer);
        match (entry.task, place) {
            (_, Place::Nowhere) => {}
            (Task::Write { .. }, _) => {
                assert!(
                    entry.has_landed || self.excused.contains(&to),
                    "{ticket:?} has not landed"
                );
            }
            (_, Place::Counter) => {
                let fetched = &mut self.counters.get_mut(&to).unwrap().fetched;
                assert!(fetched.insert(word(&got)), "a value is fetched twice");
            }
            _ => assert!(Some(got) == entry.expected, "{ticket:?} reads wrong bytes"),
        }
    }

    /// What can only be judged when all is over.
    pub fn audit(&self, network: &mut Network) {
        if network.setup.is_ordered {
            self.audit_order();
        }
        for (number, send) in self.entries.iter().enumerate() {
            let is_lost = send.is_promised && send.taken_by.is_none();
            let was_awaited = |receive: &Entry| {
                receive.failure.is_some()
                    && receive.completions.iter().all(|got| got.peer.is_none())
                    && takes(receive, send)
            };
            assert!(
                !is_lost || !self.entries.iter().any(was_awaited),
                "message {number} is lost in a close"
            );
        }
        for (&(from, to), window) in &self.windows {
            let bytes = network.memory.read(&region(network, to, window.key));
            let is_excused = self.excused.contains(&from) || self.excused.contains(&to);
            assert!(is_excused || bytes == window.model, "writes out of order");
        }
        for (&node, counter) in &self.counters {
            let total = word(&network.memory.read(&region(network, node, counter.key)));
            let least = counter.fetched.len() as u64;
            assert!(
                (least..=counter.additions).contains(&total),
                "a wrong total"
            );
        }
    }

    /// A receive never takes a message while an earlier one of that sender would fit.
    fn audit_order(&self) {
        let mut flows = BTreeMap::<_, Vec<&Entry>>::new();
        for (number, send) in self.entries.iter().enumerate() {
            let Task::Send { to, .. } = send.task else {
                continue;
            };
            let flow = flows.entry((send.node, to)).or_default();
            if let Some(taker) = send.taken_by {
                for earlier in flow.iter().rev().take(ORDER_REACH) {
                    let was_first = earlier.taken_by.is_some_and(|other| other <= taker);
                    let is_fine = was_first
                        || !takes(self.entry(taker.0), earlier)
                        || earlier.taken_by.is_none() && self.excused.contains(&to);
                    assert!(is_fine, "message {number} overtakes an earlier one");
                }
            }
            flow.push(send);
        }
    }
}

//! What an application can ask for, and the calls that it makes for it.

use plait_engine::atomic::{Atomic, Datatype, Op};
use plait_engine::*;

use super::World;
use super::host::SimIo;

/// The size of the window that each node has at each other.
pub const WINDOW_LEN: usize = limits::ORDERED_SIZE;

/// Names an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(pub(super) usize);

/// Where a one-sided operation goes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// An offset in a region that only this initiator uses, so that order shows in the bytes.
    Window(usize),
    /// A region made for this operation.
    Fresh,
    /// A word that all initiators add to.
    Counter,
    /// A key that names nothing.
    Nowhere,
}

/// A tag of `None` means an untagged message.
#[derive(Clone, Copy, Debug)]
pub enum Task {
    Send {
        to: usize,
        tag: Option<u64>,
        len: usize,
        level: Level,
        is_injected: bool,
    },
    Receive {
        from: Option<usize>,
        tag: Option<u64>,
        ignore: u64,
        len: usize,
    },
    ReceiveMany {
        len: usize,
        least: usize,
    },
    Write {
        to: usize,
        place: Place,
        len: usize,
    },
    Read {
        to: usize,
        place: Place,
        len: usize,
    },
    /// Adds one to a word, and fetches what it was.
    FetchAdd {
        to: usize,
        place: Place,
    },
}

impl Task {
    pub fn peer(&self) -> Option<usize> {
        match *self {
            Self::Send { to, .. }
            | Self::Write { to, .. }
            | Self::Read { to, .. }
            | Self::FetchAdd { to, .. } => Some(to),
            Self::Receive { from, .. } => from,
            Self::ReceiveMany { .. } => None,
        }
    }

    pub(super) fn len(&self) -> usize {
        match *self {
            Self::Send { len, .. }
            | Self::Receive { len, .. }
            | Self::ReceiveMany { len, .. }
            | Self::Write { len, .. }
            | Self::Read { len, .. } => len,
            Self::FetchAdd { .. } => 8,
        }
    }
}

impl World {
    /// The node makes the call when it next runs.
    pub fn post(&mut self, node: usize, task: Task) -> Ticket {
        let network = &mut *self.network.borrow_mut();
        let ticket = self.ledger.open(network, node, task);
        if !self.nodes[node].is_closing {
            self.nodes[node].calls.push_back(ticket);
            network.wake(node);
        }
        ticket
    }

    pub fn send(&mut self, node: usize, to: usize, tag: u64, len: usize) -> Ticket {
        let task = Task::Send {
            to,
            tag: Some(tag),
            len,
            level: Level::Copied,
            is_injected: false,
        };
        self.post(node, task)
    }

    pub fn receive(&mut self, node: usize, from: usize, tag: u64, len: usize) -> Ticket {
        let task = Task::Receive {
            from: Some(from),
            tag: Some(tag),
            ignore: 0,
            len,
        };
        self.post(node, task)
    }

    /// A send and its receive. Returns the receive.
    pub fn transfer(&mut self, from: usize, to: usize, len: usize) -> Ticket {
        self.send(from, to, 0, len);
        self.receive(to, from, 0, len)
    }

    pub fn is_done(&self, ticket: Ticket) -> bool {
        self.ledger.entry(ticket).is_done
    }

    pub fn completions(&self, ticket: Ticket) -> &[Completion] {
        &self.ledger.entry(ticket).completions
    }

    pub fn failure(&self, ticket: Ticket) -> Option<&PeerFailure> {
        self.ledger.entry(ticket).failure.as_deref()
    }

    /// Operations with that node may fail from now on, and its own need not complete.
    pub fn excuse(&mut self, node: usize) {
        self.ledger.excuse(node);
    }

    /// Only memory is watched from now on: what arrives may be anything.
    pub fn disregard_results(&mut self) {
        self.ledger.is_lenient = true;
    }

    pub(super) fn make_calls(&mut self, index: usize) {
        while let Some(&ticket) = self.nodes[index].calls.front() {
            let outcome = self.call(index, ticket);
            if outcome == Err(Refusal::Busy) {
                break;
            }
            self.nodes[index].calls.pop_front();
            let network = &mut *self.network.borrow_mut();
            self.ledger.called(network, ticket, outcome);
        }
        self.take_completions(index);
    }

    fn call(&mut self, index: usize, ticket: Ticket) -> Result<(), Refusal> {
        let entry = self.ledger.entry(ticket);
        let (task, buffer, target) = (entry.task, entry.buffer, entry.target);
        let peer = task.peer().map(|other| self.peer(index, other));
        let has_more = self.nodes[index].calls.len() > 1 && ticket.0.is_multiple_of(3);
        self.nodes[index]
            .worker
            .call(|engine, io| task.call(engine, io, ticket, (peer, target), buffer, has_more))
    }
}

impl Task {
    fn call(
        self,
        engine: &mut Engine,
        io: &mut SimIo,
        ticket: Ticket,
        (peer, target): (Option<PeerId>, Target),
        buffer: Buffer,
        has_more: bool,
    ) -> Result<(), Refusal> {
        let context = Context {
            token: ticket.0 as u64,
            quiet: false,
        };
        // Remote CQ data tells the ledger which operation it sees the far end of.
        let data = Some(context.token);
        let receive = |tag: Option<u64>, ignore| Receive {
            tagged: tag.is_some(),
            pattern: MatchPattern {
                source: peer,
                tag: tag.unwrap_or(0),
                ignore,
            },
            buffer: &buffer,
            context,
        };
        let (work, data) = match self {
            Task::Send {
                tag,
                level,
                is_injected,
                ..
            } => {
                return engine.send(
                    io,
                    &Send {
                        peer: peer.unwrap(),
                        buffer: &buffer,
                        envelope: Envelope {
                            tagged: tag.is_some(),
                            tag: tag.unwrap_or(0),
                            data,
                        },
                        context: (!is_injected).then_some(context),
                        level,
                        is_injected,
                        has_more,
                    },
                );
            }
            Task::Receive { tag, ignore, .. } => return engine.receive(io, &receive(tag, ignore)),
            Task::ReceiveMany { least, .. } => {
                return engine.receive_many(io, &receive(None, 0), least);
            }
            Task::Write { .. } => (OneSided::Write { from: buffer }, data),
            Task::Read { .. } => (OneSided::Read { into: buffer }, None),
            Task::FetchAdd { .. } => {
                let work = OneSided::Atomic {
                    atomic: Atomic {
                        op: Op::Sum,
                        datatype: Datatype::U64,
                        count: 1,
                        fetches: true,
                    },
                    operands: buffer,
                    compare: Buffer::default(),
                    results: buffer,
                };
                (work, None)
            }
        };
        engine.one_sided(io, peer.unwrap(), &work, target, data, context)
    }
}

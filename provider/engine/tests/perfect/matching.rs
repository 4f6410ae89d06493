//! Matching against a model that is too plain to be wrong: two lists, searched from the front.

use fastrand::Rng;
use plait_engine::wire::packet::{Kind, Packet};
use plait_engine::*;

use crate::cluster::{self, Cluster, Delivery, Item, Link, Node, context};

const SENDERS: usize = 3;
/// More kinds of mask than the engine keeps indexes for.
const MASKS: [u64; 7] = [0, 0, 1, 2, 6, 1 << 63, u64::MAX];

#[derive(Clone, Copy)]
struct Message {
    number: u64,
    source: usize,
    envelope: Envelope,
}

#[derive(Clone, Copy)]
struct Wish {
    token: u64,
    tagged: bool,
    pattern: MatchPattern,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Outcome {
    Received(u64),
    Seen(u64),
    Nothing,
    Cancelled,
}

fn fits(wish: &Wish, message: &Message) -> bool {
    let MatchPattern {
        source,
        tag,
        ignore,
    } = wish.pattern;
    wish.tagged == message.envelope.tagged
        && tag | ignore == message.envelope.tag | ignore
        && source.is_none_or(|source| source.index() == message.source)
}

#[derive(Default)]
struct Model {
    posted: Vec<Wish>,
    unexpected: Vec<Message>,
    claimed: Vec<(u64, Message)>,
    outcomes: Vec<(u64, Outcome)>,
}

impl Model {
    fn arrive(&mut self, message: Message) {
        match self.posted.iter().position(|wish| fits(wish, &message)) {
            Some(index) => {
                let token = self.posted.remove(index).token;
                self.outcomes
                    .push((token, Outcome::Received(message.number)));
            }
            None => self.unexpected.push(message),
        }
    }

    fn find(&self, wish: &Wish) -> Option<usize> {
        self.unexpected
            .iter()
            .position(|message| fits(wish, message))
    }
}

/// Node 0 receives. The packets of the others wait until the test lets each through.
struct Trial {
    rng: Rng,
    cluster: Cluster,
    model: Model,
    /// By sender, in the order sent. A message has arrived when it and all before it are through.
    under_way: [Vec<(Message, Option<Delivery>)>; SENDERS],
    count: u64,
}

impl Trial {
    fn number(&mut self) -> u64 {
        self.count += 1;
        self.count
    }

    fn tag(&mut self) -> (bool, u64) {
        match self.rng.u8(..6) {
            0 => (false, 0),
            _ => (true, self.rng.u64(..6) | self.rng.u64(..2) << 63),
        }
    }

    fn wish(&mut self) -> Wish {
        let (tagged, tag) = self.tag();
        let source = self
            .rng
            .bool()
            .then(|| PeerId(self.rng.u32(1..=SENDERS as u32)));
        let ignore = MASKS[self.rng.usize(..MASKS.len())];
        Wish {
            token: self.number(),
            tagged,
            pattern: MatchPattern {
                source,
                tag,
                ignore,
            },
        }
    }

    fn send(&mut self) {
        let (number, source, (tagged, tag)) =
            (self.number(), self.rng.usize(1..=SENDERS), self.tag());
        let data = self.rng.bool().then_some(number);
        let (envelope, buffer) = (Envelope { tagged, tag, data }, word(number));
        let at = buffer.address() as usize;
        self.cluster.shared.borrow_mut().memory[at..][..8].copy_from_slice(&number.to_le_bytes());
        let level = if self.rng.bool() {
            Level::Copied
        } else {
            Level::Matched
        };
        let send = Send {
            envelope,
            level,
            ..cluster::send(0, tag, &buffer)
        };
        self.cluster.nodes[source].send(&send).unwrap();
        let mut packet = None;
        self.cluster.run(|delivery| match &delivery.item {
            Item::Packet(_, bytes) if Packet::decode(bytes).unwrap().kind == Kind::Data => {
                packet.replace(delivery)
            }
            _ => Some(delivery),
        });
        assert!(packet.is_some());
        self.under_way[source - 1].push((
            Message {
                number,
                source,
                envelope,
            },
            packet,
        ));
    }

    fn let_one_through(&mut self) {
        let under_way = &mut self.under_way[self.rng.usize(..SENDERS)];
        let waiting = Vec::from_iter(under_way.iter_mut().filter(|sent| sent.1.is_some()));
        if let Some((_, packet)) = self.rng.choice(waiting) {
            self.cluster.deliver(packet.take().unwrap());
        }
        while under_way.first().is_some_and(|sent| sent.1.is_none()) {
            self.model.arrive(under_way.remove(0).0);
        }
    }

    fn receive(&mut self) {
        let wish @ Wish {
            token,
            tagged,
            pattern,
        } = self.wish();
        let receive = Receive {
            tagged,
            pattern,
            buffer: &word(token),
            context: context(token),
        };
        self.cluster.nodes[0].receive(&receive).unwrap();
        match self.model.find(&wish) {
            Some(index) => {
                let number = self.model.unexpected.remove(index).number;
                self.model.outcomes.push((token, Outcome::Received(number)));
            }
            None => self.model.posted.push(wish),
        }
    }

    fn peek(&mut self) {
        let wish = Wish {
            tagged: true,
            ..self.wish()
        };
        let (claims, discards) = (self.rng.bool(), self.rng.u8(..4) == 0);
        let peek = Peek {
            pattern: wish.pattern,
            context: context(wish.token),
            claims,
            discards,
        };
        let Node { engine, io } = &mut self.cluster.nodes[0];
        engine.peek(io, &peek).unwrap();
        let model = &mut self.model;
        let Some(index) = model.find(&wish) else {
            return model.outcomes.push((wish.token, Outcome::Nothing));
        };
        let message = model.unexpected[index];
        model
            .outcomes
            .push((wish.token, seen(message.source, message.envelope)));
        if claims || discards {
            model.unexpected.remove(index);
        }
        if claims && !discards {
            model.claimed.push((wish.token, message));
        }
    }

    fn take_claimed(&mut self) {
        let Node { engine, io } = &mut self.cluster.nodes[0];
        if self.model.claimed.is_empty() {
            let refusal = engine.receive_claimed(io, context(self.rng.u64(..=self.count)), None);
            return assert_eq!(refusal, Err(Refusal::NotClaimed));
        }
        let (token, message) = self
            .model
            .claimed
            .remove(self.rng.usize(..self.model.claimed.len()));
        let buffer = self.rng.bool().then(|| word(token));
        engine
            .receive_claimed(io, context(token), buffer.as_ref())
            .unwrap();
        let outcome = match buffer {
            Some(_) => Outcome::Received(message.number),
            None => seen(message.source, message.envelope),
        };
        self.model.outcomes.push((token, outcome));
    }

    fn cancel(&mut self) {
        let token = self.count.saturating_sub(self.rng.u64(..20));
        let index = self
            .model
            .posted
            .iter()
            .position(|wish| wish.token == token);
        assert_eq!(self.cluster.nodes[0].engine.cancel(token), index.is_some());
        if let Some(index) = index {
            self.model.posted.remove(index);
            self.model.outcomes.push((token, Outcome::Cancelled));
        }
    }

    fn compare(&mut self, seed: u64) {
        self.cluster.run(Some);
        let mut outcomes = Vec::new();
        while let Some(got) = self.cluster.nodes[0].engine.next_completion() {
            let memory = &self.cluster.shared.borrow().memory[got.address as usize..];
            let outcome = match (got.fault, got.operation) {
                (Some(Fault::Cancelled), _) => Outcome::Cancelled,
                (Some(Fault::NoMessage), _) => Outcome::Nothing,
                (None, Operation::Peek) => seen(got.peer.unwrap().index(), got.envelope),
                (None, Operation::Receive) => {
                    Outcome::Received(u64::from_le_bytes(*memory.first_chunk().unwrap()))
                }
                other => panic!("seed {seed}: {other:?}"),
            };
            outcomes.push((got.context.token, outcome));
        }
        let mut expected = std::mem::take(&mut self.model.outcomes);
        outcomes.sort();
        expected.sort();
        assert_eq!(outcomes, expected, "seed {seed}");
    }
}

fn word(number: u64) -> Buffer {
    Buffer::single(8 * number, 8)
}

/// A digest of all that a peek shows.
fn seen(source: usize, envelope: Envelope) -> Outcome {
    Outcome::Seen(envelope.tag ^ (source as u64) << 8 ^ envelope.data.unwrap_or(0) << 16)
}

#[test]
fn matching_agrees_with_the_model_in_any_order_of_arrival() {
    let steps = [
        Trial::send,
        Trial::let_one_through,
        Trial::receive,
        Trial::peek,
        Trial::take_claimed,
        Trial::cancel,
    ];
    for seed in 0..1000 {
        let mut trial = Trial {
            rng: Rng::with_seed(seed),
            cluster: Cluster::new(1 + SENDERS, Link::Rails(1)),
            model: Model::default(),
            under_way: Default::default(),
            count: 0,
        };
        // Each phase favours other steps, so that either queue grows long.
        for _ in 0..6 {
            let weigh = |step| std::iter::repeat_n(step, 1 << trial.rng.u8(..4));
            let favoured = Vec::from_iter(steps.into_iter().flat_map(weigh));
            for _ in 0..80 {
                favoured[trial.rng.usize(..favoured.len())](&mut trial);
                trial.compare(seed);
            }
        }
    }
}

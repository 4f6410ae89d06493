//! Packets and ring records into live engines, in the middle of a job.
//!
//! The simulator's world fails on a panic, a spin, an operation that completes twice, and any
//! access outside a buffer or after its completion.
#![no_main]

#[allow(unused, reason = "the simulator's tests use the rest")]
#[path = "../../provider/engine/tests/sim/world/mod.rs"]
mod world;

use libfuzzer_sys::arbitrary::{self, Arbitrary};
use plait_engine::wire::packet::{Header, Kind, Packet};
use plait_engine::{MICROS, MILLIS};
use world::{Place, Setup, Task, World};
use zerocopy::IntoBytes;

#[derive(Arbitrary, Debug)]
enum Step {
    Run(u8),
    Start {
        node: bool,
        kind: u8,
        len: u16,
    },
    Raw(Vec<u8>),
    /// A packet that was really sent, with some bytes changed.
    Changed(u8, Vec<(u8, u8)>),
    /// Frames that come in their turn, under a real header or in a ring.
    Frames {
        node: bool,
        frames: Vec<Draft>,
    },
}

/// A frame with a true length. Small words are likely to name something that exists.
#[derive(Arbitrary, Debug)]
struct Draft {
    first: [u8; 4],
    words: Vec<Word>,
    payload_words: u8,
}

#[derive(Arbitrary, Debug)]
enum Word {
    Small(u16),
    Operation(u8),
    Any(u64),
}

impl Draft {
    fn encode(&self) -> Vec<u8> {
        let payload_len = 8 * (u32::from(self.payload_words) % (self.words.len() as u32 + 1));
        let words = self.words.iter().flat_map(|word| match *word {
            Word::Small(number) => u64::from(number).to_le_bytes(),
            Word::Operation(slot) => (1 << 32 | u64::from(slot % 8)).to_le_bytes(),
            Word::Any(number) => number.to_le_bytes(),
        });
        let head = self.first.into_iter().chain(payload_len.to_le_bytes());
        head.chain(words).collect()
    }
}

/// A packet for `node` that continues the lane of the first frame.
fn in_turn(sent: &[(usize, usize, Vec<u8>)], node: usize, frames: &[u8]) -> Option<Vec<u8>> {
    let latest_to = |node| {
        let (_, _, bytes) = sent.iter().rfind(|packet| packet.0 == node)?;
        Some(*Packet::decode(bytes).ok()?.header)
    };
    let kind = if *frames.first()? < 16 {
        Kind::Data
    } else {
        Kind::Control
    };
    let header = Header {
        kind: kind as u8,
        reports: 0,
        body_len: (frames.len() as u32).into(),
        seq: latest_to(1 - node)?.acked[kind as usize],
        ..latest_to(node)?
    };
    Some([header.as_bytes(), frames].concat())
}

fn start(world: &mut World, node: usize, kind: u8, len: usize) {
    let (to, place) = (1 - node, Place::Fresh);
    match kind % 6 {
        0 => world.send(node, to, 0, len),
        1 => world.receive(node, to, 0, len),
        2 => world.post(node, Task::ReceiveMany { len, least: 8 }),
        3 => world.post(node, Task::Write { to, place, len }),
        4 => world.post(node, Task::Read { to, place, len }),
        _ => world.post(
            node,
            Task::FetchAdd {
                to,
                place: Place::Counter,
            },
        ),
    };
}

libfuzzer_sys::fuzz_target!(|input: ([bool; 2], Vec<Step>)| {
    let ([is_local, is_ordered], steps) = input;
    let mut world = World::new(Setup {
        per_machine: 1 + usize::from(is_local),
        is_ordered,
        // A made-up address to pull from is the kernel's to refuse, and the world would fail on it.
        pulls: false,
        eager_limit: 1024,
        timeout: Some(200 * MILLIS),
        ..Setup::default()
    });
    world.disregard_results();
    let mut sent = world.tap();
    world.transfer(0, 1, 8);
    world.run_for(MILLIS);
    for step in steps.into_iter().take(32) {
        sent.extend(world.tap());
        match step {
            Step::Run(scale) => world.run_for(MICROS << (scale % 16)),
            Step::Start { node, kind, len } => start(&mut world, node.into(), kind, len.into()),
            Step::Raw(bytes) if is_local => world.slip_into_ring(0, 1, bytes),
            Step::Raw(bytes) => world.slip_in(0, 0, bytes),
            Step::Changed(..) if sent.is_empty() => {}
            Step::Changed(index, changes) => {
                let (node, rail, mut bytes) = sent[usize::from(index) % sent.len()].clone();
                for (at, byte) in changes {
                    let at = usize::from(at) % bytes.len();
                    bytes[at] = byte;
                }
                world.slip_in(node, rail, bytes);
            }
            Step::Frames { node, frames } => {
                let (node, frames) = (
                    node.into(),
                    Vec::from_iter(frames.iter().flat_map(Draft::encode)),
                );
                match in_turn(&sent, node, &frames) {
                    Some(packet) => world.slip_in(node, 0, packet),
                    None => world.slip_into_ring(node, 1 - node, frames),
                }
            }
        }
    }
    world.run_for(500 * MILLIS);
});

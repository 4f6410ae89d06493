//! The receiving end of a lane: drops repeats, and parks packets that are early.

use rustc_hash::FxHashMap;

use crate::ids::{Nanos, Seq};
use crate::limits::{MAX_BODY, MAX_FLIGHTS, WINDOW};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Next,
    Early,
    Repeat,
    /// No sender that keeps to the window sends this.
    OutOfWindow,
}

pub struct Parked {
    pub len: usize,
    /// Empty when the frames were carried out on arrival.
    pub body: Vec<u8>,
    pub since: Nanos,
}

#[derive(Default)]
pub struct Inbox {
    next: Seq,
    parked: FxHashMap<Seq, Parked>,
    parked_bytes: usize,
}

impl Inbox {
    /// All before this has been carried out.
    pub fn next(&self) -> Seq {
        self.next
    }

    pub fn parked_bytes(&self) -> usize {
        self.parked_bytes
    }

    pub fn classify(&self, seq: Seq, len: usize) -> Arrival {
        const REACH: usize = WINDOW + MAX_BODY;
        match seq.past(self.next) {
            0 => Arrival::Next,
            ..0 => Arrival::Repeat,
            _ if self.parked.contains_key(&seq) => Arrival::Repeat,
            ahead if ahead as usize > REACH => Arrival::OutOfWindow,
            _ if self.parked_bytes + len > REACH || self.parked.len() >= MAX_FLIGHTS => {
                Arrival::OutOfWindow
            }
            _ => Arrival::Early,
        }
    }

    pub fn advance(&mut self, len: usize) {
        self.next = self.next.plus(len);
    }

    pub fn park(&mut self, seq: Seq, len: usize, body: Vec<u8>, since: Nanos) {
        self.parked_bytes += len;
        self.parked.insert(seq, Parked { len, body, since });
    }

    /// The parked packet whose turn has come. It counts as carried out.
    pub fn unpark(&mut self) -> Option<Parked> {
        if self.parked.is_empty() {
            return None;
        }
        let parked = self.parked.remove(&self.next)?;
        self.parked_bytes -= parked.len;
        self.advance(parked.len);
        Some(parked)
    }
}

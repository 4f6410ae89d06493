//! What the engine has to say to the user, and the wording of it.

use std::fmt::Write;

use crate::completion::{Cause, Completion, Operation};
use crate::ids::{MILLIS, Nanos};
use crate::wire::address::Address;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// For stderr. The process must end before the application sees another completion.
    Fatal,
    /// For stderr, whatever the log level.
    Alert,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub severity: Severity,
    pub text: String,
}

/// The operation that a failure is reported against.
#[derive(Clone, Copy, Debug)]
pub struct FailedOp {
    pub operation: Operation,
    pub tag: u64,
}

impl FailedOp {
    pub fn of(completion: &Completion) -> Self {
        Self {
            operation: completion.operation,
            tag: completion.envelope.tag,
        }
    }

    pub fn receive(tag: u64) -> Self {
        Self {
            operation: Operation::Receive,
            tag,
        }
    }
}

/// `rails` is each rail's state and last error.
pub fn failure(
    me: &Address,
    peer: &Address,
    cause: Cause,
    op: FailedOp,
    elapsed: Nanos,
    rails: &str,
) -> String {
    let verdict = if cause == Cause::TimedOut {
        "timed out"
    } else {
        "gave up"
    };
    let doing = match op.operation {
        Operation::Send => "sending to",
        Operation::Receive | Operation::Peek | Operation::Release => "receiving from",
        Operation::Write => "writing to",
        Operation::Read => "reading from",
        Operation::Atomic | Operation::FetchingAtomic => "applying an atomic at",
        _ => "serving",
    };
    let reason = match cause {
        Cause::TimedOut | Cause::Refused => String::new(),
        Cause::Closed => "it closed its endpoint; ".to_owned(),
        Cause::Reset => "it has given this endpoint up, and begun anew; ".to_owned(),
        Cause::Protocol(what) => format!("it broke the protocol with {what}; "),
    };
    let (ms, tag) = (elapsed / MILLIS, op.tag);
    format!("{me} {verdict} after {ms} ms {doing} {peer}, tag {tag:#x}: {reason}{rails}")
}

pub fn stall(
    me: &Address,
    waited: Nanos,
    op: FailedOp,
    peer: Result<&Address, Vec<u32>>,
) -> String {
    let what = if op.operation == Operation::Send {
        "send to"
    } else {
        "receive from"
    };
    let peer = match peer {
        Ok(peer) => peer.to_string(),
        Err(ranks) => format!("any source (known ranks: {})", ranges(ranks)),
    };
    let me = me
        .rank()
        .map_or_else(|| me.to_string(), |rank| format!("rank {rank}"));
    format!(
        "{me} has waited {} ms for a {what} {peer}, tag {:#x}",
        waited / MILLIS,
        op.tag
    )
}

pub fn slow_close<'a>(
    me: &Address,
    peers: impl ExactSizeIterator<Item = &'a Address>,
    timeout: Option<Nanos>,
) -> String {
    const MOST_NAMES: usize = 8;
    let more = match peers.len().saturating_sub(MOST_NAMES) {
        0 => String::new(),
        more => format!(" and {more} more"),
    };
    let names = Vec::from_iter(peers.take(MOST_NAMES).map(Address::to_string)).join(", ");
    let limit = timeout.map_or("FI_PLAIT_TIMEOUT is off".into(), |timeout| {
        format!("it gives up after {} ms of silence", timeout / MILLIS)
    });
    format!("{me} is closing, and waits for {names}{more} to take its last messages; {limit}")
}

fn ranges(mut ranks: Vec<u32>) -> String {
    ranks.sort_unstable();
    ranks.dedup();
    let mut text = String::new();
    for run in ranks.chunk_by(|a, b| a + 1 == *b) {
        let separator = if text.is_empty() { "" } else { ", " };
        let _ = match run {
            [first, .., last] => write!(text, "{separator}{first}-{last}"),
            _ => write!(text, "{separator}{}", run[0]),
        };
    }
    if text.is_empty() {
        "none".to_owned()
    } else {
        text
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn ranks_are_listed_as_ranges() {
        assert_eq!(super::ranges(vec![9, 0, 1, 2, 2, 7, 8, 4]), "0-2, 4, 7-9");
    }
}

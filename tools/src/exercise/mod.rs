//! What the commands do over a link. This file has a checked stream each way, then timed batches:
//! one side leads, and names each step over the link itself; the other only follows.

pub mod atomics;
pub mod link;
mod pattern;
pub mod sizes;
pub mod stream;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use link::{Link, Span};
use stream::{Audit, Tally};

// Apart for each direction: the sides may change roles while a last send is still pending.
const STEP_IN: Span = 0..256;
const STEP_OUT: Span = 256..512;
const ACK_IN: Span = 512..513;
const ACK_OUT: Span = 768..769;
const DATA: usize = 4096;
const STREAM_BUFFERS: usize = 16;
/// A burst is acknowledged every `WINDOW` messages, and runs at most two windows ahead:
/// the link never idles, and every message finds a receive posted.
const WINDOW: u64 = link::DEPTH as u64 / 2;

/// Which of a link's two ends this is.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Side {
    First,
    Second,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::First => Self::Second,
            Self::Second => Self::First,
        }
    }
}

#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Plan {
    /// The length of the checked stream, each way.
    pub messages: u32,
    pub latency_sizes: Vec<usize>,
    pub bandwidth_sizes: Vec<usize>,
    pub effort: Effort,
}

/// How long each figure is measured.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
pub enum Effort {
    Iterations(u64),
    Time(Duration),
}

/// What one side saw, up to its first error.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Outcome {
    /// Of the stream that this side received.
    pub tally: Tally,
    /// One way, for each of the plan's `latency_sizes`.
    pub latencies_us: Vec<f64>,
    /// Messages a second, for each of the plan's `bandwidth_sizes`.
    pub rates: Vec<f64>,
    pub error: Option<String>,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
enum Step {
    ReceiveStream(u32),
    SendStream(u32),
    Echo { size: usize, count: u64 },
    ReceiveBurst { size: usize, count: u64 },
    Finish,
}

impl Plan {
    /// The memory that a link needs for this plan.
    pub fn memory(&self) -> usize {
        let largest = self.latency_sizes.iter().chain(&self.bandwidth_sizes).max();
        let stream = if self.messages > 0 {
            STREAM_BUFFERS * stream::LONGEST
        } else {
            0
        };
        DATA + stream.max(largest.map_or(0, |&size| buffers(size)[1].end))
    }
}

pub fn megabits(size: usize, messages_per_second: f64) -> f64 {
    size as f64 * 8.0 * messages_per_second / 1e6
}

/// Where timed messages are sent from and received into, each on pages of its own.
fn buffers(size: usize) -> [Span; 2] {
    [DATA, DATA + size.next_multiple_of(DATA)].map(|start| start..start + size)
}

/// Calls `advanced` for each message of a stream that gets on its way, or arrives.
pub fn lead(link: &mut Link, plan: &Plan, advanced: &dyn Fn()) -> Outcome {
    outcome_of(|outcome| {
        if plan.messages > 0 {
            announce(link, Step::ReceiveStream(plan.messages))?;
            await_ack(link)?;
            send_stream(link, plan.messages, advanced)?;
            await_ack(link)?;
            announce(link, Step::SendStream(plan.messages))?;
            receive_stream(link, plan.messages, &mut outcome.tally, advanced)?;
        }
        for &size in &plan.latency_sizes {
            let round_trip = seconds_each(link, plan.effort, size, time_round_trips)?;
            outcome.latencies_us.push(round_trip / 2.0 * 1e6);
        }
        for &size in &plan.bandwidth_sizes {
            outcome
                .rates
                .push(1.0 / seconds_each(link, plan.effort, size, time_burst)?);
        }
        // All is measured. If the goodbye is lost, the follower is the one to say so.
        let _ = announce(link, Step::Finish).and_then(|()| await_ack(link));
        Ok(())
    })
}

/// `advanced` is as for [`lead`].
pub fn follow(link: &mut Link, advanced: &dyn Fn()) -> Outcome {
    outcome_of(|outcome| {
        loop {
            link.post_receive(STEP_IN)?;
            let filled = link.receive()?;
            match serde_json::from_slice(link.bytes(filled)).context("a stray message arrived")? {
                Step::ReceiveStream(count) => {
                    ack(link)?;
                    receive_stream(link, count, &mut outcome.tally, advanced)?;
                    ack(link)?;
                }
                Step::SendStream(count) => send_stream(link, count, advanced)?,
                Step::Echo { size, count } => echo(link, size, count)?,
                Step::ReceiveBurst { size, count } => receive_burst(link, size, count)?,
                Step::Finish => break,
            }
        }
        // The leader may leave as soon as it has this, before the completion comes back.
        let _ = ack(link).and_then(|()| link.drain_sends(0));
        Ok(())
    })
}

fn outcome_of(work: impl FnOnce(&mut Outcome) -> Result<()>) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.error = work(&mut outcome).err().map(|error| format!("{error:#}"));
    outcome
}

fn announce(link: &mut Link, step: Step) -> Result<()> {
    let text = serde_json::to_vec(&step)?;
    let span = STEP_OUT.start..STEP_OUT.start + text.len();
    link.drain_sends(0)?;
    link.bytes(span.clone()).copy_from_slice(&text);
    link.send_with_completion(span)
}

fn ack(link: &mut Link) -> Result<()> {
    link.send_with_completion(ACK_OUT)
}

fn await_ack(link: &mut Link) -> Result<()> {
    link.post_receive(ACK_IN)?;
    link.receive().map(drop)
}

fn send_stream(link: &mut Link, count: u32, advanced: &dyn Fn()) -> Result<()> {
    let mut start = DATA;
    for number in 0..count {
        if start > DATA + (STREAM_BUFFERS - 1) * stream::LONGEST {
            drain_stream(link, advanced)?;
            start = DATA;
        }
        let length = stream::compose(number, link.bytes(start..start + stream::LONGEST));
        // Both ways of sending, since a provider may order each only among its own kind.
        match number % 3 {
            0 => link.send_with_completion(start..start + length)?,
            _ => link.send(start..start + length)?,
        }
        start += length;
        advanced();
    }
    drain_stream(link, advanced)
}

/// One send at a time: on a slow rail, all that are pending take long together.
fn drain_stream(link: &mut Link, advanced: &dyn Fn()) -> Result<()> {
    for left in (0..link::DEPTH).rev() {
        link.drain_sends(left)?;
        advanced();
    }
    Ok(())
}

/// Never posts more receives than messages are missing, so that none is left for the next step.
fn receive_stream(
    link: &mut Link,
    count: u32,
    tally: &mut Tally,
    advanced: &dyn Fn(),
) -> Result<()> {
    let mut audit = Audit::new(count);
    let mut posted = 0;
    loop {
        *tally = audit.tally();
        if tally.lost == 0 {
            return Ok(());
        }
        while link.pending_receives() < STREAM_BUFFERS.min(tally.lost as usize) {
            let start = DATA + posted % STREAM_BUFFERS * stream::LONGEST;
            link.post_receive(start..start + stream::LONGEST)?;
            posted += 1;
        }
        let filled = link.receive()?;
        audit.record(link.bytes(filled));
        advanced();
    }
}

/// Times batches, and returns the last one's seconds for each iteration. The others warm up.
fn seconds_each(
    link: &mut Link,
    effort: Effort,
    size: usize,
    batch: fn(&mut Link, usize, u64) -> Result<Duration>,
) -> Result<f64> {
    let mut count = 1;
    let mut took = batch(link, size, count)?;
    match effort {
        Effort::Iterations(wanted) => {
            batch(link, size, wanted.div_ceil(10))?;
            count = wanted;
            took = batch(link, size, count)?;
        }
        // The first batch is never the last: it may have included setting up the connection.
        Effort::Time(wanted) => loop {
            let growth = (1.2 * wanted.div_duration_f64(took)).clamp(1.0, 10.0);
            count = (count as f64 * growth).ceil() as u64;
            took = batch(link, size, count)?;
            if took >= wanted {
                break;
            }
        },
    }
    Ok(took.as_secs_f64() / count as f64)
}

/// Fills the send buffer: untouched pages are all one page of zeros, which flatters a copy.
fn prepare(link: &mut Link, size: usize) -> Result<[Span; 2]> {
    let [outgoing, incoming] = buffers(size);
    link.drain_sends(0)?;
    link.bytes(outgoing.clone()).fill(0x5a);
    Ok([outgoing, incoming])
}

fn receive_exactly(link: &mut Link, size: usize) -> Result<()> {
    let length = link.receive()?.len();
    ensure!(
        length == size,
        "a message of {length} bytes arrived in place of one of {size}"
    );
    Ok(())
}

fn time_round_trips(link: &mut Link, size: usize, count: u64) -> Result<Duration> {
    let [outgoing, incoming] = prepare(link, size)?;
    announce(link, Step::Echo { size, count })?;
    await_ack(link)?;
    let start = Instant::now();
    for _ in 0..count {
        link.send(outgoing.clone())?;
        link.post_receive(incoming.clone())?;
        receive_exactly(link, size)?;
    }
    Ok(start.elapsed())
}

fn echo(link: &mut Link, size: usize, count: u64) -> Result<()> {
    let [outgoing, incoming] = prepare(link, size)?;
    ack(link)?;
    for _ in 0..count {
        link.post_receive(incoming.clone())?;
        receive_exactly(link, size)?;
        link.send(outgoing.clone())?;
    }
    Ok(())
}

/// The clock stops when the receiver says that it has the last message.
fn time_burst(link: &mut Link, size: usize, count: u64) -> Result<Duration> {
    let [outgoing, _] = prepare(link, size)?;
    announce(link, Step::ReceiveBurst { size, count })?;
    await_ack(link)?;
    let start = Instant::now();
    for first in (0..count).step_by(WINDOW as usize) {
        if link.pending_receives() == 2 {
            link.drain_sends(WINDOW as usize)?;
            link.receive()?;
        }
        link.post_receive(ACK_IN)?;
        for _ in first..count.min(first + WINDOW) {
            link.send(outgoing.clone())?;
        }
    }
    // Each completion renews the link's patience, which a whole window might outlast.
    link.drain_sends(0)?;
    while link.pending_receives() > 0 {
        link.receive()?;
    }
    Ok(start.elapsed())
}

fn receive_burst(link: &mut Link, size: usize, count: u64) -> Result<()> {
    let [_, incoming] = buffers(size);
    for _ in 0..count.min(2 * WINDOW) {
        link.post_receive(incoming.clone())?;
    }
    ack(link)?;
    for received in 1..=count {
        receive_exactly(link, size)?;
        if received + 2 * WINDOW <= count {
            link.post_receive(incoming.clone())?;
        }
        if received % WINDOW == 0 || received == count {
            ack(link)?;
        }
    }
    Ok(())
}

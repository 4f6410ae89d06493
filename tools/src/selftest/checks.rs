//! What each check asks of a provider, and what it does over the link. It runs in a worker.

use std::cell::Cell;
use std::time::Instant;

use anyhow::{Context, Result, anyhow, bail};
use plait_ffi::{Info, InfoRef, sockaddr, sys};

use super::protocol::{Assignment, Check, Contact, Figure, Findings, Options, Subject};
use crate::check::survey::Survey;
use crate::exercise::link::{self, Link};
use crate::exercise::stream::Tally;
use crate::exercise::{self, Effort, Outcome, Plan, Side, atomics, sizes};
use crate::providers;

const TIMED_SIZES: [usize; 3] = [8, 8 << 10, 256 << 10];
/// The size whose bandwidth stands for a link's.
const STREAMING_SIZE: usize = 4 << 20;

/// None if a bare rail's provider lacks what the check needs. plait must have it all.
pub fn open(assignment: &Assignment, doing: impl Fn(String)) -> Result<Option<(Link, Contact)>> {
    let Assignment { check, options, .. } = assignment;
    doing("looking for its provider".into());
    let info = match &assignment.subject {
        Subject::BareRail(label) => match find_rail(label, *check)? {
            Some(info) => info,
            None => return Ok(None),
        },
        Subject::Plait | Subject::PlaitOver(_) => {
            providers::find_with(&hints(plait_config::NAME, *check))?
        }
    };
    doing("opening its endpoint".into());
    let patience = options.rail_timeout;
    let link = match check {
        Check::Order => Link::open(&info, true, stream(options).memory(), patience),
        Check::Sizes => Link::open(&info, true, sizes::memory(options.largest), patience),
        Check::WriteRead => Link::open_exposed(&info, sizes::memory(options.largest), patience),
        Check::Atomics => Link::open_exposed(&info, atomics::MEMORY, patience),
        Check::Speed => {
            let memory = timing(STREAMING_SIZE.min(options.largest), options).memory();
            Link::open(&info, true, memory, patience)
        }
    }?;
    let is_bare = matches!(assignment.subject, Subject::BareRail(_));
    if is_bare && *check == Check::Atomics && !link.has_atomics() {
        return Ok(None);
    }
    let contact = Contact {
        address: link.address()?,
        window: link.window(),
        largest_message: info.ep().max_msg_size,
    };
    Ok(Some((link, contact)))
}

fn hints(provider: &str, check: Check) -> Info {
    let mut hints = link::hints(provider, true);
    hints.raw_mut().caps |= match check {
        Check::Order | Check::Speed => 0,
        Check::Sizes => sys::FI_MSG,
        Check::WriteRead => sys::FI_RMA,
        Check::Atomics => sys::FI_ATOMIC,
    };
    if matches!(check, Check::WriteRead | Check::Atomics) {
        // The target looks at its memory as soon as it is told of the completion.
        hints.tx_mut().op_flags = sys::FI_DELIVERY_COMPLETE;
    }
    hints
}

/// The same provider, NIC, address and API version as plait's rail, with the check's capabilities.
fn find_rail(label: &str, check: Check) -> Result<Option<Info>> {
    let survey = Survey::take();
    let index = survey.rails.iter().position(|rail| rail.name == label);
    let rail = survey.endpoint(Some(index.context("the rail is no longer there")?))?;
    let mut hints = hints(rail.provider_name(), check);
    // Without FI_LOCAL_COMM, efa keeps its own shared memory out of the way.
    hints.raw_mut().caps |= rail.raw().caps & (sys::FI_LOCAL_COMM | sys::FI_REMOTE_COMM);
    let list = match Info::get(rail.fabric().api_version, None, None, 0, Some(&hints)) {
        Ok(list) => Some(list),
        Err(plait_ffi::Error::NO_DATA) => None,
        Err(error) => bail!("fi_getinfo failed: {error}"),
    };
    let source = |entry: &InfoRef| sockaddr::source_of(entry).map(|address| address.ip());
    let is_the_rail = |entry: &&InfoRef| {
        entry.provider_name() == rail.provider_name()
            && entry.fabric_name() == rail.fabric_name()
            && entry.domain_name() == rail.domain_name()
            && source(entry) == source(&rail)
    };
    Ok(list
        .iter()
        .flat_map(Info::iter)
        .find(is_the_rail)
        .map(InfoRef::dup))
}

/// `limit` is the largest message that both endpoints take.
pub fn run(
    link: &mut Link,
    assignment: &Assignment,
    limit: usize,
    doing: impl Fn(String),
) -> Result<Findings> {
    let Assignment { side, options, .. } = *assignment;
    let largest = options.largest.min(limit);
    Ok(match assignment.check {
        Check::Order => Findings::Stream(exchange_stream(link, side, &options, doing)?),
        Check::Sizes => Findings::Sizes {
            count: sizes::exchange(link, side, largest, doing)?,
            largest,
        },
        Check::WriteRead => Findings::Sizes {
            count: sizes::write_and_read(link, side, largest, doing)?,
            largest,
        },
        Check::Atomics => Findings::Atomics(atomics::run(link, side, doing)?),
        Check::Speed => Findings::Figures(measure(link, side, largest, &options, doing)?),
    })
}

/// A stream may outlast the silence limit, so the step is told again for as long as it advances.
fn exchange_stream(
    link: &mut Link,
    side: Side,
    options: &Options,
    doing: impl Fn(String),
) -> Result<Tally> {
    let tell = || {
        doing("exchanging a numbered stream".into());
        Instant::now()
    };
    let last_told = Cell::new(tell());
    let advanced = || {
        if last_told.get().elapsed() >= options.progress_interval() {
            last_told.set(tell());
        }
    };
    let Outcome { tally, error, .. } = play(link, side == Side::First, &stream(options), &advanced);
    match error {
        Some(error) if tally.is_clean() => bail!("{error}"),
        Some(error) => bail!("{error}; so far, of {tally}"),
        None => Ok(tally),
    }
}

/// The first side times every size, and the second the way back for the largest.
fn measure(
    link: &mut Link,
    side: Side,
    largest: usize,
    options: &Options,
    doing: impl Fn(String),
) -> Result<Vec<Figure>> {
    let streaming = STREAMING_SIZE.min(largest);
    let smaller = TIMED_SIZES.into_iter().filter(|&size| size < streaming);
    let there = smaller.chain([streaming]).map(|size| (Side::First, size));
    let mut figures = Vec::new();
    for (sender, bytes) in there.chain([(Side::Second, streaming)]) {
        doing(format!("timing messages of {bytes} B"));
        let mut plan = timing(bytes, options);
        if sender == Side::Second {
            plan.latency_sizes.clear();
        }
        let outcome = play(link, side == sender, &plan, &|| ());
        outcome.error.map_or(Ok(()), |error| Err(anyhow!(error)))?;
        figures.extend(outcome.rates.iter().map(|&rate| Figure {
            bytes,
            latency_us: outcome.latencies_us.first().copied(),
            messages_per_second: rate,
            bandwidth_mbit: exercise::megabits(bytes, rate),
        }));
    }
    Ok(figures)
}

fn play(link: &mut Link, is_leader: bool, plan: &Plan, advanced: &dyn Fn()) -> Outcome {
    match is_leader {
        true => exercise::lead(link, plan, advanced),
        false => exercise::follow(link, advanced),
    }
}

fn stream(options: &Options) -> Plan {
    Plan {
        messages: options.messages,
        latency_sizes: Vec::new(),
        bandwidth_sizes: Vec::new(),
        effort: Effort::Time(options.seconds),
    }
}

fn timing(size: usize, options: &Options) -> Plan {
    Plan {
        messages: 0,
        latency_sizes: vec![size],
        bandwidth_sizes: vec![size],
        effort: Effort::Time(options.seconds),
    }
}

//! Who waits for whom in a job, and where those chains end.

use std::collections::{BTreeMap, HashMap};

use plait_config::stats::{Peer, Wait, WaitKind};
use serde::Serialize;

use super::jobs::{Job, Process, State};
use crate::{output, table};

#[derive(Serialize)]
pub struct Waits {
    /// The ends of the chains; that with the most ranks behind it first.
    pub holdups: Vec<Holdup>,
    /// Longest first, but those for any source last: many stand as long as their program.
    pub waits: Vec<Waiting>,
}

#[derive(Serialize)]
pub struct Waiting {
    rank: String,
    /// `None` for any source.
    peer: Option<String>,
    kind: WaitKind,
    count: u64,
    seconds: f64,
    tag: Option<u64>,
}

#[derive(Serialize)]
pub struct Holdup {
    /// One that waits for nobody, or a ring of ranks that wait for each other.
    pub ranks: Vec<String>,
    /// How many others wait for them, also by way of others.
    behind: usize,
    pub message: String,
}

impl Waits {
    pub fn of(job: &Job, now: f64) -> Self {
        let roll = Roll::of(job);
        let (mut waits, mut next) = (Vec::new(), Vec::new());
        for process in &job.processes {
            // In a job that goes on, what a rank last said may be long over.
            let is_current = process.state == job.state;
            let own = process.endpoints.iter().flat_map(|stats| &stats.waits);
            let own = Vec::from_iter(own.filter(|_| is_current).map(|wait| {
                let peer = wait.peer.as_ref().and_then(|it| roll.find(it, process));
                (wait, peer)
            }));
            let directed = own
                .iter()
                .filter_map(|&(wait, peer)| Some((wait.seconds, peer?)));
            let longest = directed.max_by(|one, other| one.0.total_cmp(&other.0));
            next.push(longest.map(|(_, peer)| peer));
            waits.extend(own.into_iter().map(|(wait, peer)| {
                Waiting::new(process, wait, peer.map(|index| &job.processes[index]))
            }));
        }
        waits.sort_by(|one, other| {
            let directed_first = one.peer.is_none().cmp(&other.peer.is_none());
            directed_first.then(other.seconds.total_cmp(&one.seconds))
        });
        let holdups = chain_ends(&next).into_iter();
        let mut holdups =
            Vec::from_iter(holdups.map(|(ends, behind)| Holdup::new(job, &ends, behind, now)));
        holdups.sort_by_key(|holdup| std::cmp::Reverse(holdup.behind + holdup.ranks.len()));
        Self { holdups, waits }
    }

    /// With its headings.
    pub fn rows(&self) -> impl Iterator<Item = Vec<String>> {
        let headings = table::row(&["rank", "waits for", "since", "in", "tag"]);
        std::iter::once(headings).chain(self.waits.iter().map(Waiting::row))
    }
}

impl Waiting {
    fn new(process: &Process, wait: &Wait, peer: Option<&Process>) -> Self {
        let unlisted = |peer: &Peer| match peer.rank {
            Some(rank) => format!("rank {rank} ({})", peer.host),
            None => format!("pid {} ({})", peer.pid.unwrap_or(0), peer.host),
        };
        Self {
            rank: process.name.clone(),
            peer: (peer.map(|peer| peer.name.clone())).or(wait.peer.as_ref().map(unlisted)),
            kind: wait.kind,
            count: wait.count,
            seconds: wait.seconds,
            tag: wait.tag,
        }
    }

    fn row(&self) -> Vec<String> {
        let count = |noun| output::count(self.count as usize, noun);
        vec![
            self.rank.clone(),
            self.peer.clone().unwrap_or("any source".into()),
            table::time(self.seconds),
            match self.kind {
                WaitKind::Receive => count("receive"),
                WaitKind::Send => count("send"),
                WaitKind::OneSided => count("one-sided operation"),
                WaitKind::Probe => "a probe".into(),
                WaitKind::Credit => "a send, for credit".into(),
                WaitKind::Answer => "no answer at all".into(),
            },
            self.tag.map_or("-".into(), |tag| format!("{tag:#x}")),
        ]
    }
}

impl Holdup {
    fn new(job: &Job, ends: &[usize], behind: usize, now: f64) -> Self {
        let ranks = Vec::from_iter(ends.iter().map(|&end| job.processes[end].name.clone()));
        let (names, others) = (output::some_of(&ranks), output::count(behind, "rank"));
        let first = &job.processes[ends[0]];
        let endpoints = ends.iter().flat_map(|&end| &job.processes[end].endpoints);
        let mut waits = endpoints.flat_map(|stats| &stats.waits);
        let ring = match waits.any(|wait| wait.kind == WaitKind::Answer) {
            true => "wait for each other, with a peer out of reach",
            false => "wait for each other",
        };
        let message = match first.state {
            _ if ends.len() > 1 && behind == 0 => format!("{names} {ring}"),
            _ if ends.len() > 1 => format!("{names} {ring}, and hold up {others}"),
            State::Finished => format!("{names} holds up {others}, and has closed its endpoint"),
            State::NoNews if job.state == State::Running => {
                let silence = table::time(now - first.last_news);
                format!("{names} holds up {others}, and has given no news for {silence}")
            }
            _ => format!("{names} holds up {others}, and waits for no particular rank"),
        };
        Self {
            ranks,
            behind,
            message,
        }
    }
}

/// A job's processes, by the rank or the process id that peers know them by.
struct Roll<'a> {
    processes: &'a [Process<'a>],
    by_number: HashMap<(Option<u32>, Option<u32>), Vec<usize>>,
}

impl<'a> Roll<'a> {
    fn of(job: &'a Job) -> Self {
        let mut by_number = HashMap::<_, Vec<_>>::new();
        for (index, process) in job.processes.iter().enumerate() {
            let stats = process.endpoints[0];
            let number = (stats.rank, stats.rank.is_none().then_some(stats.pid));
            by_number.entry(number).or_default().push(index);
        }
        let processes = &job.processes;
        Self {
            processes,
            by_number,
        }
    }

    /// Spawned ranks count from 0 again, so the asker's own kin come first.
    fn find(&self, peer: &Peer, asker: &Process) -> Option<usize> {
        let stats = |index: usize| self.processes[index].endpoints[0];
        // An address may have had room for only the start of the name.
        let is_there = |&index: &usize| match peer.host.strip_suffix('~') {
            Some(start) => stats(index).host.starts_with(start),
            None => stats(index).host == peer.host || peer.host.is_empty(),
        };
        let is_other = |&index: &usize| !std::ptr::eq(&self.processes[index], asker);
        let namesakes = self.by_number.get(&(peer.rank, peer.pid))?.iter().copied();
        let candidates = namesakes.filter(is_there).filter(is_other);
        candidates.min_by_key(|&index| stats(index).job.spawn != asker.endpoints[0].job.spawn)
    }
}

/// Follows each process to the one that it waits for. Returns each last one or ring, with the
/// count of those whose chains lead there.
fn chain_ends(next: &[Option<usize>]) -> Vec<(Vec<usize>, usize)> {
    // Those whom nobody waits for are taken off one by one, and hand their count on.
    let mut waiters = vec![0; next.len()];
    next.iter().flatten().for_each(|&peer| waiters[peer] += 1);
    let mut behind = vec![0; next.len()];
    let mut free = Vec::from_iter((0..next.len()).filter(|&index| waiters[index] == 0));
    let mut ends = BTreeMap::new();
    while let Some(index) = free.pop() {
        match next[index] {
            Some(peer) => {
                behind[peer] += behind[index] + 1;
                waiters[peer] -= 1;
                free.extend((waiters[peer] == 0).then_some(peer));
            }
            None if behind[index] > 0 => _ = ends.insert(vec![index], behind[index]),
            None => {}
        }
    }
    for start in 0..next.len() {
        let round = std::iter::successors(Some(start), |&index| next[index]);
        let ring = Vec::from_iter(round.take_while(|&it| std::mem::take(&mut waiters[it]) > 0));
        if !ring.is_empty() {
            let count = ring.iter().map(|&index| behind[index]).sum();
            ends.insert(ring, count);
        }
    }
    ends.into_iter().collect()
}

#[cfg(test)]
mod tests {
    use super::chain_ends;

    #[test]
    fn chains_end_at_one_who_waits_for_nobody_or_in_a_ring() {
        let next = [
            Some(1),
            Some(2),
            None,
            Some(2),
            None,
            Some(6),
            Some(7),
            Some(6),
        ];
        assert_eq!(chain_ends(&next), [(vec![2], 3), (vec![6, 7], 1)]);
    }
}

//! Runs on the first host: lets the agents in, has every pair meet in parallel rounds,
//! and draws up the report. A host that is lost on the way is named, and the rest go on.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::thread;

use anyhow::Result;

use super::agent::{Agent, Greeting, Order};
use super::meeting::{Meeting, Member};
use super::model::{Finding, Kind, Options, Pair, Report};
use super::{diagnose, schedule};
use crate::channel::Channel;
use crate::job::Door;
use crate::output;

/// The processes that should join: each one's seat, and what to call it if it does not.
pub type Guests = Vec<(usize, String)>;

/// This host takes part too, as the first of the guests, under `name`.
pub fn run(
    door: Door,
    options: Options,
    name: &str,
    guests: &Guests,
    progress: impl Fn(String),
) -> Result<Report> {
    let invitation = door.local_invitation()?;
    let (seat, name) = (guests[0].0, name.to_owned());
    let (left, own_agent) = mpsc::channel();
    thread::spawn(move || {
        let served = Agent::join(&invitation, seat, &name, &options).and_then(Agent::serve);
        served.unwrap_or_else(|error| output::note(format!("{error:#}")));
        left.send(())
    });

    let mut report = Report::default();
    let seats: Vec<usize> = guests.iter().map(|guest| guest.0).collect();
    let joined = door.admit(&seats, options.timeout)?;
    for (seat, name) in guests {
        if !joined.contains_key(seat) {
            let why = format!("did not join in {:.1} s", options.timeout.as_secs_f64());
            report.faults.push(Finding::unreachable(name, &why));
        }
    }
    let mut members = one_for_each_host(joined, &mut report);
    report.hosts = members
        .iter()
        .map(|member| member.greeting.node.clone())
        .collect();
    test_all_pairs(&mut members, &options, &mut report, &progress);
    for member in &mut members {
        let _ = member.channel.send(&Order::Leave);
        if let Some(why) = &member.lost {
            let why = format!("was lost during the check: {why}");
            report
                .faults
                .push(Finding::unreachable(&member.greeting.node.name, &why));
        }
    }
    // The process must not exit while that thread is still inside libfabric.
    let _ = own_agent.recv_timeout(options.rail_timeout);
    diagnose::conclude(&mut report, options.slow_below);
    Ok(report)
}

/// Sends away a host's second process, and a host on which plait would not start.
fn one_for_each_host(
    joined: BTreeMap<usize, (Greeting, Channel)>,
    report: &mut Report,
) -> Vec<Member> {
    let mut identities = Vec::new();
    let mut members: Vec<Member> = Vec::new();
    for (seat, (greeting, channel)) in joined {
        let mut member = Member {
            greeting,
            channel,
            lost: None,
        };
        let Greeting {
            identity,
            node,
            defect,
            ..
        } = &mut member.greeting;
        let is_first = !identities.contains(identity);
        identities.push(identity.clone());
        if let (true, Some(defect)) = (is_first, &defect) {
            let message = format!("no rails: on {}, {defect}", node.name);
            report
                .faults
                .push(Finding::new(Kind::NoRails, &[&node.name], &[], message));
        }
        if !is_first || defect.is_some() {
            let _ = member.channel.send(&Order::Leave);
            continue;
        }
        // Containers and cloned machines may share a name.
        if members
            .iter()
            .any(|earlier| earlier.greeting.node.name == node.name)
        {
            node.name = format!("{}#{seat}", node.name);
        }
        members.push(member);
    }
    members
}

fn test_all_pairs(
    members: &mut [Member],
    options: &Options,
    report: &mut Report,
    progress: &impl Fn(String),
) {
    let rounds = schedule::rounds(members.len());
    report.rounds = rounds.len();
    for (number, round) in rounds.iter().enumerate() {
        let pairs = output::count(round.len(), "pair");
        progress(format!("round {} of {}: {pairs}", number + 1, rounds.len()));
        report
            .pairs
            .extend(in_parallel(members, round, options, |meeting| {
                meeting.hold()
            }));
    }

    // A busy moment on either host makes a sound rail look slow, so such a rail gets a second try.
    let slow = diagnose::slow_tests(report, options.slow_below);
    if slow.is_empty() {
        return;
    }
    progress(format!(
        "measuring {} again",
        output::count(slow.len(), "slow link")
    ));
    for round in &rounds {
        let again = |meeting: &mut Meeting| -> Option<(usize, Pair)> {
            let hosts = meeting
                .members
                .each_ref()
                .map(|member| member.greeting.node.name.clone());
            let index = report.pairs.iter().position(|pair| pair.hosts == hosts)?;
            let mut pair = report.pairs[index].clone();
            for &(_, rail) in slow.iter().filter(|test| test.0 == index) {
                let second = meeting.repeat(&pair.rails[rail])?;
                if second.mbit() > pair.rails[rail].measurement.mbit() {
                    pair.rails[rail].measurement = second;
                }
            }
            Some((index, pair))
        };
        for (index, pair) in in_parallel(members, round, options, again) {
            report.pairs[index] = pair;
        }
    }
}

fn in_parallel<T: Send>(
    members: &mut [Member],
    round: &[(usize, usize)],
    options: &Options,
    work: impl Fn(&mut Meeting) -> Option<T> + Sync,
) -> Vec<T> {
    let mut free: Vec<Option<&mut Member>> = members.iter_mut().map(Some).collect();
    thread::scope(|scope| {
        let mut start = |&(one, other): &(usize, usize)| {
            let members = [one, other].map(|host| free[host].take().expect("once in a round"));
            let work = &work;
            scope.spawn(move || work(&mut Meeting { members, options }))
        };
        let meetings: Vec<_> = round.iter().map(&mut start).collect();
        meetings
            .into_iter()
            .filter_map(|meeting| meeting.join().expect("no panic"))
            .collect()
    })
}

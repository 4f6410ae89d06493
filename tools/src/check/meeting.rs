//! Tests one pair of hosts, by orders to their agents: where the cables lead,
//! each rail by itself, and then plait over all of them.

use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use plait_engine::pairing::Basis;
use serde::de::DeserializeOwned;

use super::agent::{Answer, Greeting, Order};
use super::beacon::Sighting;
use super::model::{Measurement, ONLY_SMALL, Options, Pair, RailTest};
use super::pairing::{RailPair, other_addresses, pair_rails};
use crate::channel::Channel;
use crate::exercise::{self, Effort, Outcome, Plan};

const LATENCY_SIZE: usize = 8;
/// Large enough to fill a rail, small enough that a very slow one is not taken for dead.
const RAIL_SIZE: usize = 256 << 10;
const LINKED_SIZE: usize = 1 << 20;
const STREAM_MESSAGES: u32 = 500;

/// The coordinator's handle on an agent.
pub struct Member {
    pub greeting: Greeting,
    pub channel: Channel,
    /// Why it can no longer be asked.
    pub lost: Option<String>,
}

pub struct Meeting<'a> {
    pub members: [&'a mut Member; 2],
    pub options: &'a Options,
}

impl Meeting<'_> {
    /// None if either host is lost.
    pub fn hold(&mut self) -> Option<Pair> {
        let nonce = rand::random();
        let port = self.members[1].greeting.beacon_port;
        // Each host first drops what it has overheard, to make room.
        self.ask::<Vec<Sighting>>([0, 1].map(|_| Order::ReportSightings { nonce }))
            .ok()?;
        self.ask::<()>([Order::Shine { port, nonce }, Order::Close])
            .ok()?;

        let [one, other] = [0, 1].map(|side| self.members[side].greeting.node.clone());
        let [own, theirs] = [0, 1].map(|side| &self.members[side].greeting.candidates);
        let mut tested: Vec<(RailPair, Measurement)> = pair_rails(own, theirs)
            .into_iter()
            .map(|pair| (pair, self.test_rail(pair)))
            .collect();
        let [_, sightings]: [Vec<Sighting>; 2] = self
            .ask([0, 1].map(|_| Order::ReportSightings { nonce }))
            .ok()?;
        self.try_crosswise(&mut tested);
        self.try_other_addresses(&mut tested);
        let can_link = one.provider_error.is_none()
            && other.provider_error.is_none()
            && tested.iter().any(|(_, result)| result.works());
        let linked = can_link.then(|| self.test_linked());

        let describe = |(pair, mut measurement): (RailPair, Measurement)| {
            let [left, right] = pair.ends;
            let missing_routes = self.missing_routes(pair);
            if let Some(error) = &mut measurement.error
                && let Some(cure) = missing_routes.iter().flatten().next()
            {
                *error += &format!("; {cure}");
            }
            let neighbour = |side: usize| {
                let is_beside = |seen: &&Sighting| {
                    seen[side] != pair.ends[side] && seen[1 - side] == pair.ends[1 - side]
                };
                let seen = sightings.iter().find(is_beside)?;
                let name = &[&one, &other][side].rails.get(seen[side])?.name;
                sightings.contains(&pair.ends).then(|| name.clone())
            };
            let is_link_local = pair.basis == Basis::LinkLocal;
            RailTest {
                ends: [
                    one.rails[left].name.clone(),
                    other.rails[right].name.clone(),
                ],
                cabled_to: (sightings.iter())
                    .find(|seen| seen[0] == left && !sightings.contains(&[left, right]))
                    .filter(|_| !is_link_local)
                    .map(|seen| other.rails[seen[1]].name.clone()),
                is_arbitrary: pair.is_arbitrary,
                is_guess: is_link_local || missing_routes.iter().any(Option::is_some),
                is_link_local,
                missing_routes,
                neighbours: [0, 1].map(neighbour),
                addresses: pair.addresses,
                measurement,
            }
        };
        let rails = tested.into_iter().map(describe).collect();
        self.is_whole().then_some(Pair {
            hosts: [one.name, other.name],
            rails,
            linked,
        })
    }

    /// Measures a rail once more. None if a host is lost.
    pub fn repeat(&mut self, test: &RailTest) -> Option<Measurement> {
        let measurement = self.test(test.addresses.map(Some), RAIL_SIZE, 0);
        self.is_whole().then_some(measurement)
    }

    fn is_whole(&self) -> bool {
        self.members.iter().all(|member| member.lost.is_none())
    }

    /// Rails that failed may have been paired wrongly; plait would then try the other way too.
    fn try_crosswise(&mut self, tested: &mut [(RailPair, Measurement)]) {
        for first in 0..tested.len() {
            for second in 0..tested.len() {
                let (one, other) = (tested[first].0, tested[second].0);
                let ([left, right], [other_left, other_right]) = (one.ends, other.ends);
                let open_question = one.group == other.group
                    && left != other_left
                    && right != other_right
                    && !tested[first].1.works()
                    && !tested[second].1.works();
                if !open_question {
                    continue;
                }
                let crosswise = self.test_rail(one.crossed_with(other));
                if crosswise.works() {
                    tested[first] = (one.crossed_with(other), crosswise);
                    let rest = other.crossed_with(one);
                    tested[second] = (rest, self.test_rail(rest));
                }
            }
        }
    }

    fn try_other_addresses(&mut self, tested: &mut [(RailPair, Measurement)]) {
        for test in tested.iter_mut().filter(|test| !test.1.works()) {
            let [own, theirs] = [0, 1].map(|side| &self.members[side].greeting.candidates);
            let others = other_addresses(own, theirs, test.0).into_iter();
            let mut others = others.map(|pair| (pair, self.test_rail(pair)));
            if let Some(found) = others.find(|other| other.1.works()) {
                *test = found;
            }
        }
    }

    fn missing_routes(&mut self, pair: RailPair) -> [Option<String>; 2] {
        let ip = |side: usize| self.members[side].greeting.candidates[pair.addresses[side]].ip();
        let Some((own, theirs)) = ip(0).zip(ip(1)).filter(|_| pair.basis == Basis::Kind) else {
            return Default::default();
        };
        let ends = [(pair.addresses[0], theirs), (pair.addresses[1], own)];
        let orders = ends.map(|(rail, to)| Order::FindRoute { rail, to });
        self.ask(orders).unwrap_or_default()
    }

    fn test_rail(&mut self, pair: RailPair) -> Measurement {
        let mut measurement = self.test(pair.addresses.map(Some), RAIL_SIZE, 0);
        let mtu = |side: usize| self.members[side].greeting.node.rails[pair.ends[side]].mtu;
        if let Some(error) = &mut measurement.error
            && let Some(mtu) = mtu(0).max(mtu(1))
            && error.ends_with(ONLY_SMALL)
        {
            *error += &format!(", so a hop may take less than the MTU of {mtu}");
        }
        measurement
    }

    fn test_linked(&mut self) -> Measurement {
        self.test([None, None], LINKED_SIZE, STREAM_MESSAGES)
    }

    fn test(&mut self, rails: [Option<usize>; 2], size: usize, messages: u32) -> Measurement {
        let plan = Plan {
            messages,
            latency_sizes: vec![LATENCY_SIZE],
            bandwidth_sizes: vec![size],
            effort: Effort::Time(self.options.seconds),
        };
        let measured = self.measure(rails, plan);
        let _ = self.ask::<()>([Order::Close, Order::Close]);
        measured.unwrap_or_else(|error| Measurement::failed(format!("{error:#}")))
    }

    fn measure(&mut self, rails: [Option<usize>; 2], plan: Plan) -> Result<Measurement> {
        let memory = plan.memory();
        let [one, other] = self.ask(rails.map(|rail| Order::Open { rail, memory }))?;
        self.ask::<()>([Order::Connect(other), Order::Connect(one)])?;
        let way_back = Plan {
            messages: 0,
            latency_sizes: Vec::new(),
            ..plan.clone()
        };
        let there = self.exercise([Some(plan.clone()), None])?;
        let back = self.exercise([None, Some(way_back)])?;
        let mbit = |leader: &Outcome| exercise::megabits(plan.bandwidth_sizes[0], leader.rates[0]);
        Ok(Measurement {
            latency_us: there[0].latencies_us.first().copied(),
            bandwidth_mbit: Some([mbit(&there[0]), mbit(&back[1])]),
            stream: (plan.messages > 0).then(|| there[0].tally + there[1].tally),
            error: None,
        })
    }

    fn exercise(&mut self, plans: [Option<Plan>; 2]) -> Result<[Outcome; 2]> {
        let outcomes: [Outcome; 2] = self.ask(plans.map(Order::Exercise))?;
        let has_latency = outcomes
            .iter()
            .any(|it| !it.latencies_us.is_empty() && it.rates.is_empty());
        match outcomes.iter().find_map(|outcome| outcome.error.as_ref()) {
            Some(error) if has_latency => bail!("{error}; {ONLY_SMALL}"),
            Some(error) => bail!("{error}"),
            None => Ok(outcomes),
        }
    }

    /// Gives both agents their order, then takes both answers.
    fn ask<T: DeserializeOwned>(&mut self, orders: [Order; 2]) -> Result<[T; 2]> {
        if !self.is_whole() {
            bail!("a host was lost");
        }
        for (member, order) in self.members.iter_mut().zip(&orders) {
            // A broken connection shows when the answer is read.
            let _ = member.channel.send(order);
        }
        let limit = self.answer_limit();
        let [one, other] = self.members.each_mut().map(|member| {
            let answer = member.channel.receive::<Answer<T>>(Some(limit));
            let answer = answer.inspect_err(|error| member.lost = Some(format!("{error:#}")))?;
            answer.map_err(|error| anyhow!("on {}: {error}", member.greeting.node.name))
        });
        Ok([one?, other?])
    }

    /// An exercise times two figures, in batches that grow until one is long enough.
    fn answer_limit(&self) -> Duration {
        self.options.timeout + 2 * self.options.rail_timeout + 10 * self.options.seconds
    }
}

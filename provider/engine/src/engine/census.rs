//! Counts what an endpoint waits for, and how its rails fare. It changes nothing, and reads only
//! what the protocol keeps anyway, so messages pay nothing for it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Engine;
use crate::completion::Operation;
use crate::ids::{Nanos, PeerId};
use crate::stats::{Census, Reach, Wait, WaitKind};

const MOST_WAITS: usize = 8;
/// Of each queue, since the caller holds the endpoint's lock.
const MOST_SCANNED: usize = 4096;

impl Engine {
    pub fn census(&self) -> Census {
        let mut census = Census {
            rails: vec![Reach::default(); self.shared.network.rails.len()],
            ..Census::default()
        };
        for connection in self.connections.iter() {
            connection.count_reach(&mut census, &self.shared);
        }
        let mut groups = BTreeMap::new();
        for (kind, peer, age, tag) in self.pending() {
            let group = groups.entry((peer, kind)).or_insert(Wait {
                kind,
                peer,
                count: 0,
                age,
                tag,
            });
            group.count += 1;
            if age > group.age {
                (group.age, group.tag) = (age, tag);
            }
        }
        let mut groups = Vec::from_iter(groups.into_values());
        groups.sort_by_key(|wait| Reverse(wait.age.unwrap_or(Nanos::MAX)));
        let addressed = |wait: Wait<PeerId>| Wait {
            kind: wait.kind,
            peer: wait.peer.and_then(|peer| self.address_of(peer)).cloned(),
            count: wait.count,
            age: wait.age,
            tag: wait.tag,
        };
        census.waits = groups.into_iter().take(MOST_WAITS).map(addressed).collect();
        census
    }

    /// The kind, peer, age and tag of each thing that the application waits for.
    fn pending(
        &self,
    ) -> impl Iterator<Item = (WaitKind, Option<PeerId>, Option<Nanos>, Option<u64>)> {
        let (shared, interest) = (&self.shared, self.matcher.interest());
        let receives = self.matcher.pending(MOST_SCANNED, shared.now);
        let receives = receives.map(|(pattern, age)| {
            (
                WaitKind::Receive,
                pattern.source,
                Some(age),
                Some(pattern.tag),
            )
        });
        let transfers = self.transfers.pending().take(MOST_SCANNED);
        let transfers = transfers.filter_map(|(peer, op, since)| {
            let (kind, tag) = match op.operation {
                Operation::Send => (WaitKind::Send, Some(op.tag)),
                Operation::RemoteRead => return None,
                _ => (WaitKind::OneSided, None),
            };
            Some((kind, Some(peer), Some(shared.now - since), tag))
        });
        let calls = self.connections.iter().filter_map(|connection| {
            let (kind, age) = connection.wait(shared)?;
            Some((kind, Some(connection.id()), age, None))
        });
        let wildcard_probe = shared.is_recent(interest.last_wildcard_peek());
        let wildcard_probe = wildcard_probe.then_some((WaitKind::Probe, None, None, None));
        receives.chain(transfers).chain(calls).chain(wildcard_probe)
    }
}

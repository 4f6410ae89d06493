//! Peers that are lost for good: all that waits for one ends in an error, and the user is told
//! once, when the first operation is hit.

use std::sync::Arc;

use super::Engine;
use super::chunks::CANCEL_GRACE;
use super::rendezvous::Violation;
use crate::completion::{Cause, Completion, Fault, Operation, PeerFailure};
use crate::host::Host;
use crate::ids::{MILLIS, PeerId};
use crate::lane::Lane;
use crate::matching::Slot;
use crate::notice::{self, Severity, Victim};
use crate::peer::{Failure, Link, LocalLink, Wanted};

/// What follows when an operation fails with its peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnFailure {
    /// It ends in an error.
    Error,
    /// The process ends.
    Abort,
    /// The process ends if the tag has one of these bits: the application would ignore that error.
    AbortForTags(u64),
}

fn victim_of(completion: &Completion) -> Victim {
    Victim {
        operation: completion.operation,
        tag: completion.envelope.tag,
    }
}

impl<H: Host> Engine<H> {
    #[cold]
    pub(super) fn fail_for_violation(&mut self, id: PeerId, violation: Violation) {
        self.fail_peer(id, Cause::Protocol(violation));
        // Its messages are lost, and a receive from any source would never tell.
        self.report_failure(
            id,
            Victim {
                operation: Operation::Receive,
                tag: 0,
            },
        );
    }

    pub(super) fn on_bye(&mut self, id: PeerId) {
        self.fail_peer(id, Cause::Closed);
    }

    pub(super) fn fail_peer(&mut self, id: PeerId, cause: Cause) {
        if self.peers[id].failure.is_some() {
            return;
        }
        let rails = self.describe_link(id, cause);
        self.timers.cancel(id);
        let peer = &mut self.peers[id];
        let elapsed = peer
            .liveness
            .in_trouble_since()
            .map_or(0, |since| self.now - since);
        let errors = peer
            .paths
            .iter()
            .filter_map(|path| path.health.last_error.as_ref());
        let rail_code = errors
            .map(|error| error.code)
            .find(|&code| code != 0)
            .unwrap_or(0);
        let ends_receives = cause != Cause::Closed;
        peer.failure = Some(Box::new(Failure {
            cause,
            elapsed,
            rails,
            rail_code,
            ends_receives,
            report: None,
        }));
        if peer.link == Link::Local {
            self.host.revoke_local(id);
        }
        // Sends that were reported complete, or that the application is still trying.
        let outbox = peer.outbox(Lane::Data);
        let unacknowledged = (outbox.kept() > 0 && peer.work.one_sided == 0).then(|| Victim {
            operation: Operation::Send,
            tag: outbox.outline(outbox.acked()).1,
        });
        match (peer.liveness.attempt.take(), unacknowledged) {
            (Some(victim), _) if ends_receives => _ = self.report_failure(id, victim),
            // No error is left for the application to ignore, so the tag decides nothing.
            (None, Some(victim)) if ends_receives => {
                self.announce_failure(id, victim);
                self.abort_if_told(id, 0);
            }
            _ => {}
        }
        self.fail_transfers(id);
        if ends_receives {
            self.fail_receives(id);
        } else {
            self.wake_by(id, self.now);
        }
    }

    fn fail_transfers(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        peer.outboxes
            .iter_mut()
            .for_each(|outbox| outbox.abandon(&mut self.pool));
        peer.paths
            .iter_mut()
            .for_each(|path| path.out.grants.clear());
        (peer.inboxes, peer.wanted, peer.local) =
            (Default::default(), Wanted::default(), LocalLink::default());
        for (_, completion) in std::mem::take(&mut peer.awaiting) {
            let failure = self.report_failure(id, victim_of(&completion));
            self.completions
                .push_back(completion.failed(Fault::Peer(failure)));
        }
        let ops = self
            .ops
            .iter()
            .filter(|(_, op)| op.peer == id && !op.is_over);
        for (op, victim) in ops
            .map(|(id, op)| (id, victim_of(&op.completion)))
            .collect::<Vec<_>>()
        {
            let failure = self.report_failure(id, victim);
            self.end_op(op, Some(Fault::Peer(failure)), CANCEL_GRACE);
        }
        let sinks = self.sinks.iter().filter(|(_, sink)| sink.peer == id);
        for (sink, victim) in sinks
            .map(|(id, sink)| (id, victim_of(&sink.completion)))
            .collect::<Vec<_>>()
        {
            let failure = self.report_failure(id, victim);
            self.fail_sink(sink, Fault::Peer(failure));
        }
        self.void(|chunk| chunk.peer == id);
    }

    fn fail_receives(&mut self, id: PeerId) {
        for tagged in [true, false] {
            let posted = self.matcher.queues[usize::from(tagged)].posted.iter();
            let directed: Vec<(Slot, u64)> = posted
                .filter(|found| found.1.source == Some(id))
                .map(|found| (found.0, found.1.tag))
                .collect();
            for (slot, tag) in directed {
                let failure = self.report_failure(
                    id,
                    Victim {
                        operation: Operation::Receive,
                        tag,
                    },
                );
                self.withdraw(tagged, slot, Fault::Peer(failure));
            }
        }
    }

    /// Runs the deadline of receives from a peer that has closed.
    pub(super) fn watch_closed(&mut self, id: PeerId, is_needed: bool) {
        let peer = &mut self.peers[id];
        let Some(failure) = peer
            .failure
            .as_mut()
            .filter(|_| is_needed && self.timeout.is_some())
        else {
            return;
        };
        peer.liveness.ask(self.now);
        let deadline = peer.liveness.deadline(self.timeout);
        if failure.ends_receives || self.now >= deadline {
            if !std::mem::replace(&mut failure.ends_receives, true) {
                failure.elapsed = self.timeout.unwrap_or(0);
            }
            self.fail_receives(id);
        } else {
            self.wake_by(id, deadline.min(self.now + self.heartbeat));
        }
    }

    /// The error for an operation with a peer that has failed.
    #[cold]
    pub(super) fn report_failure(&mut self, id: PeerId, victim: Victim) -> Arc<PeerFailure> {
        let report = self.announce_failure(id, victim);
        self.abort_if_told(id, victim.tag);
        report
    }

    /// A process that is closing has no answer left to get wrong.
    fn abort_if_told(&mut self, id: PeerId, tag: u64) {
        let reason = match self.on_failure {
            _ if self.closing.is_some() => return,
            OnFailure::Abort => "FI_PLAIT_ON_FAILURE is abort",
            OnFailure::AbortForTags(bits) if tag & bits != 0 => {
                "this MPI would ignore the error in a collective, and go on with a wrong result"
            }
            OnFailure::AbortForTags(_) | OnFailure::Error => return,
        };
        let (me, peer) = (&self.me, &self.peers[id].address);
        let text = format!("{me} ends, having lost {peer}: {reason}");
        self.notify(Severity::Fatal, text);
    }

    fn announce_failure(&mut self, id: PeerId, victim: Victim) -> Arc<PeerFailure> {
        let peer = &mut self.peers[id];
        let failure = peer.failure.as_mut().expect("the peer has failed");
        if let Some(report) = &failure.report {
            return report.clone();
        }
        let text = notice::failure(
            &self.me,
            &peer.address,
            failure.cause,
            victim,
            failure.elapsed,
            &failure.rails,
        );
        let report = Arc::new(PeerFailure {
            cause: failure.cause,
            rail_code: failure.rail_code,
            text: text.clone(),
        });
        failure.report = Some(report.clone());
        self.notify(Severity::Alert, text);
        report
    }

    fn describe_link(&self, id: PeerId, cause: Cause) -> String {
        let peer = &self.peers[id];
        let silence = peer
            .liveness
            .unreached_since()
            .map_or(0, |since| (self.now - since) / MILLIS);
        match (peer.link, cause) {
            (Link::Network, _) if peer.paths.is_empty() => "no rail in common".into(),
            (Link::Network, _) => {
                let describe = |&index: &usize| {
                    format!(
                        "{} {}",
                        self.rails[peer.paths[index].local.index()].name,
                        self.describe_path(id, index)
                    )
                };
                peer.paths
                    .order()
                    .iter()
                    .map(describe)
                    .collect::<Vec<_>>()
                    .join(", ")
            }
            (_, Cause::TimedOut) => format!("shm silent for {silence} ms"),
            (_, Cause::Refused) => "shm connection refused".into(),
            _ => "shm up".into(),
        }
    }

    pub(super) fn describe_path(&self, id: PeerId, index: usize) -> String {
        let path = &self.peers[id].paths[index];
        if path.health.is_idle() {
            return "not opened".into();
        }
        if path.health.is_lossy() && self.peers[id].paths.any_is_up() {
            return "it answers late, as a link does that loses packets".into();
        }
        let state = path.silent_since().map_or_else(
            || "up".into(),
            |since| format!("silent for {} ms", (self.now - since) / MILLIS),
        );
        match &path.health.last_error {
            Some(error) if error.refused => error.text.clone(),
            Some(error) => format!("{state} ({})", error.text),
            None => state,
        }
    }
}

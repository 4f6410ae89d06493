//! Finds out whether an idle peer still exists, by connect probes that only its kernel notices.
//!
//! It is gone when every path that has worked refuses and no other answers, in two checks in a row:
//! a rail that is being reopened refuses for a moment. Silence proves nothing.

use super::path::Paths;
use crate::io::ProbeOutcome;

/// A path, and which of the peer's addresses on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listener {
    Home(usize),
    /// Of a rail that has moved. Its first address may have stopped listening for other reasons.
    Current(usize),
}

impl Listener {
    pub fn path(self) -> usize {
        let (Self::Home(path) | Self::Current(path)) = self;
        path
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    /// The check goes on there.
    Probe(Listener),
    NotGone,
    Suspect,
    Gone,
}

#[derive(Default)]
pub struct Presence {
    /// What this check has yet to hear of. The last is being probed.
    open: Vec<Listener>,
    is_suspect: bool,
}

impl Presence {
    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub fn awaits(&self, path: usize) -> bool {
        self.open.last().is_some_and(|last| last.path() == path)
    }

    /// Returns what to probe first.
    pub fn begin(&mut self, paths: &Paths, can_probe: impl Fn(usize) -> bool) -> Option<Listener> {
        let candidates = paths.listed().into_iter();
        if !self.open.is_empty() || !candidates.clone().all(can_probe) {
            return None;
        }
        for index in candidates {
            let remote = &paths.remote_rails[paths[index].remote.index()];
            self.open.push(Listener::Home(index));
            self.open
                .extend((remote.current != remote.home).then_some(Listener::Current(index)));
        }
        self.open
            .sort_by_key(|listener| paths[listener.path()].health.has_worked());
        self.open.last().copied()
    }

    pub fn on_outcome(&mut self, outcome: &ProbeOutcome, paths: &Paths) -> Finding {
        let has_worked = self
            .open
            .pop()
            .is_some_and(|listener| paths[listener.path()].health.has_worked());
        let may_be_gone = match outcome {
            ProbeOutcome::Failed(error) if error.refused => true,
            ProbeOutcome::Failed(_) | ProbeOutcome::Silent => {
                !has_worked && paths.iter().any(|path| path.health.has_worked())
            }
            ProbeOutcome::Answered | ProbeOutcome::Skipped => false,
        };
        if !may_be_gone {
            *self = Self::default();
            return Finding::NotGone;
        }
        match self.open.last() {
            Some(&next) => Finding::Probe(next),
            None if std::mem::replace(&mut self.is_suspect, true) => Finding::Gone,
            None => Finding::Suspect,
        }
    }

    /// A packet has come.
    pub fn note_sign(&mut self) {
        self.is_suspect = false;
    }
}

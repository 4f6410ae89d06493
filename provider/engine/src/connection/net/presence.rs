//! Finds out whether an idle peer still exists, by connect probes that only its kernel notices.
//!
//! It is gone when every path that has worked refuses and no other answers, in two checks in a row:
//! a rail that is being reopened refuses for a moment. Silence proves nothing.

use super::path::Paths;
use crate::io::ProbeOutcome;

#[derive(Debug, PartialEq, Eq)]
pub enum Finding {
    /// The check goes on with that path.
    Probe(usize),
    NotGone,
    Suspect,
    Gone,
}

#[derive(Default)]
pub struct Presence {
    /// The paths that this check has yet to hear of. The last is being probed.
    open: Vec<usize>,
    is_suspect: bool,
}

impl Presence {
    pub fn is_suspect(&self) -> bool {
        self.is_suspect
    }

    pub fn awaits(&self, path: usize) -> bool {
        self.open.last() == Some(&path)
    }

    /// Returns the first path to probe.
    pub fn begin(&mut self, paths: &Paths, can_probe: impl Fn(usize) -> bool) -> Option<usize> {
        let candidates = paths.order().iter().copied();
        if !self.open.is_empty() || !candidates.clone().all(can_probe) {
            return None;
        }
        self.open.extend(candidates);
        self.open
            .sort_by_key(|&index| paths[index].health.has_worked());
        self.open.last().copied()
    }

    pub fn on_outcome(&mut self, outcome: &ProbeOutcome, paths: &Paths) -> Finding {
        let has_worked = self
            .open
            .pop()
            .is_some_and(|index| paths[index].health.has_worked());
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

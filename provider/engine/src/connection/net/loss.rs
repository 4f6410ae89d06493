//! Finds the packets of a lane that a path has dropped without failing: later ones have passed them.

use super::path::Paths;
use crate::connection::lane::Outbox;
use crate::ids::{NEVER, Nanos, Seq};
use crate::tuning::REORDER_PATIENCE;

pub enum Finding {
    /// Look again then.
    NothingUntil(Nanos),
    DroppedBy(usize),
}

#[derive(Default)]
pub struct LossDetector {
    /// The oldest packet, if it has been passed, and since when.
    overtaken: Option<(Seq, Nanos)>,
}

impl LossDetector {
    pub fn check(&mut self, outbox: &Outbox, paths: &Paths, now: Nanos) -> Finding {
        let known = self.overtaken.take();
        let oldest = outbox
            .oldest()
            .and_then(|flight| Some((flight.seq, flight.carrier?)));
        let Some((seq, (index, _))) =
            oldest.filter(|&(_, (index, stamp))| paths[index].has_passed(stamp))
        else {
            return Finding::NothingUntil(NEVER);
        };
        let since = known
            .filter(|known| known.0 == seq)
            .map_or(now, |known| known.1);
        let due = since + REORDER_PATIENCE + paths[index].expected_silence();
        if now >= due {
            return Finding::DroppedBy(index);
        }
        self.overtaken = Some((seq, since));
        Finding::NothingUntil(due)
    }
}

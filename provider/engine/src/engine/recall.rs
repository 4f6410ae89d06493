//! Gets users' buffers back from rails that keep them, by the cheapest means that works.

use super::Engine;
use crate::ids::PathToken;
use crate::io::Io;
use crate::rail::RailClass;
use crate::timer::EndpointTimer;
use crate::transfer::{Recall, Remedy};
use crate::tuning::{CANCEL_GRACE, RESET_GRACE};

impl Engine {
    pub(super) fn recall_overdue_chunks(&mut self, io: &mut impl Io) {
        let (now, mut reset) = (self.shared.now, Vec::new());
        let lingering = self.transfers.recall_lingering(now);
        for recall in self.transfers.chunks_mut().take_overdue(now) {
            let chunk = self.transfers.chunks().get(recall.chunk);
            let (rail, path) = (chunk.rail, chunk.path);
            // In a socket, a chunk that came after all would block its connection.
            let may_cancel =
                chunk.is_incoming() && self.shared.network[rail].class == RailClass::Nic;
            let (remedy, grace) = if recall.remedy <= Remedy::Cancel && may_cancel {
                io.cancel_chunk(rail, recall.chunk);
                (Remedy::Reset, CANCEL_GRACE)
            } else if recall.remedy <= Remedy::Reset
                && (reset.contains(&path) || self.reset_path(io, path))
            {
                reset.push(path);
                (Remedy::Reopen, RESET_GRACE)
            } else {
                self.shared.reopen_by(rail, now, "it keeps a buffer");
                continue;
            };
            self.transfers.chunks_mut().recall_again(Recall {
                due: now + grace,
                remedy,
                ..recall
            });
        }
        let next = self.transfers.chunks().next_recall().min(lingering);
        self.shared.timers.set_endpoint(EndpointTimer::Recall, next);
    }

    fn reset_path(&mut self, io: &mut impl Io, token: PathToken) -> bool {
        self.enter_session(io, token.session)
            .is_some_and(|(connection, mut env)| {
                let link = connection.net();
                link.is_some_and(|link| link.reset_path(token.path, &mut env))
            })
    }
}

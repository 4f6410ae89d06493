//! Copies that a device makes of a transfer's bytes. Like a rail, it holds a lease on the buffer.

use super::loans::Lease;
use super::{Fin, Range, Transfers};
use crate::completion::Completions;
use crate::device::{CopyFailed, Held};
use crate::ids::{CopyId, Nanos, RxOpId, SessionId, TxOpId};
use crate::wire::frame::{Cts, Target};

/// A chunk that the peer has cleared.
#[derive(Debug)]
pub struct Cleared {
    pub cts: Cts,
    pub grant: Option<Target>,
    /// Holds its bytes, if the rail cannot take them where they are.
    pub stage: Option<Held>,
}

pub(super) enum DeviceCopy {
    /// Into the stage of a chunk on that path.
    Out(Lease<TxOpId>, usize, Cleared),
    /// From a stage, or from a peer's device.
    In(Lease<RxOpId>, Range, Option<Held>),
}

/// What a link has to do about a copy that has ended.
pub enum Copied {
    /// Send the chunk on that path.
    Staged(usize, Cleared),
    /// The chunk of that tag will not be sent.
    Unstaged(u64),
    Filled(Option<Fin>),
    /// Fetch the range. That finds out which end is at fault, if any is.
    Unfilled(Range),
}

impl Transfers {
    /// Lends a piece of the operation's buffer to its device, unless `begin` fails.
    pub fn copy_out(
        &mut self,
        op: TxOpId,
        session: SessionId,
        (path, cleared): (usize, Cleared),
        begin: impl FnOnce(CopyId) -> Result<(), CopyFailed>,
    ) -> Result<(), CopyFailed> {
        let copy = DeviceCopy::Out(self.tx.lend(op), path, cleared);
        let id = self.copies.insert((session, copy));
        begin(id).inspect_err(|_| self.withdraw_copy(id))?;
        self.tx_stages.begin_copy();
        Ok(())
    }

    /// Lends a range to a device, unless `begin` fails. Then the range must be fetched.
    pub fn copy_in(
        &mut self,
        range: Range,
        session: SessionId,
        stage: Option<Held>,
        begin: impl FnOnce(CopyId) -> Result<(), CopyFailed>,
    ) -> Result<(), CopyFailed> {
        let is_staged = stage.is_some();
        let copy = DeviceCopy::In(self.rx.lend(range.op), range, stage);
        let id = self.copies.insert((session, copy));
        begin(id).inspect_err(|_| {
            self.withdraw_copy(id);
            self.fall_back_to_fetch(range.op);
        })?;
        if is_staged {
            self.rx_stages.begin_copy();
        }
        Ok(())
    }

    /// `None` when nothing is left to do.
    pub fn end_copy(
        &mut self,
        id: CopyId,
        outcome: Result<(), CopyFailed>,
        now: Nanos,
        completions: &mut Completions,
    ) -> Option<(SessionId, Copied)> {
        let (session, copy) = self.copies.remove(id)?;
        let copied = match copy {
            DeviceCopy::Out(lease, path, cleared) => {
                self.tx_stages.end_copy(now);
                let op = self.tx.give_back(lease);
                self.settle_tx(op, completions);
                match outcome {
                    Ok(()) => Copied::Staged(path, cleared),
                    Err(CopyFailed) => Copied::Unstaged(cleared.cts.tag),
                }
            }
            DeviceCopy::In(lease, range, stage) => {
                if stage.is_some() {
                    self.rx_stages.end_copy(now);
                }
                let op = self.rx.give_back(lease);
                if outcome.is_ok() || self.rx[op].has_failed {
                    Copied::Filled(self.fill(range, completions))
                } else {
                    self.fall_back_to_fetch(op);
                    Copied::Unfilled(range)
                }
            }
        };
        Some((session, copied))
    }

    /// Some of its bytes are lost to a failed copy. It runs to its end, and then fails at both.
    pub fn spoil(&mut self, op: RxOpId) {
        self.rx[op].completion.note_store(Err(CopyFailed));
    }

    /// Where the range's bytes are mapped into this process.
    pub fn imported(&self, range: &Range) -> Option<u64> {
        let import = self.rx[range.op].import.as_ref()?;
        Some(import.extent.address + range.offset as u64)
    }

    fn withdraw_copy(&mut self, id: CopyId) {
        match self.copies.remove(id) {
            Some((_, DeviceCopy::Out(lease, ..))) => _ = self.tx.give_back(lease),
            Some((_, DeviceCopy::In(lease, ..))) => _ = self.rx.give_back(lease),
            None => {}
        }
    }
}

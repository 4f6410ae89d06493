//! Device memory, as the engine sees it. Only the device's driver may touch it, and a copy may fail.
//!
//! A short copy is made within the call. A long one goes on while the engine does other work: between
//! the device and a stage, which is pinned host memory that a rail can take, or from a peer's device.

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use crate::buffer::{Buffer, Extent};
use crate::ids::{CopyId, Nanos, PeerId, SessionId};
use crate::io::{ChunkMemory, Io, RailRefusal};
use crate::limits::STAGE_SIZE;
use crate::tuning::{MOST_STAGES, STAGE_PATIENCE};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CopyFailed;

/// What another process of this node needs to map device memory. Only the I/O reads it.
pub type IpcHandle = [u8; 96];

/// Memory of the I/O's own. It is not used otherwise while a clone of this lives.
#[derive(Clone, Debug)]
pub struct Held {
    pub extent: Extent,
    holders: Arc<()>,
}

impl Held {
    pub fn new(extent: Extent) -> Self {
        Self {
            extent,
            holders: Arc::default(),
        }
    }

    /// A hold on all of it, for the use of that part.
    pub fn part(&self, extent: Extent) -> Self {
        Self {
            extent,
            holders: self.holders.clone(),
        }
    }

    pub fn is_free(&self) -> bool {
        Arc::strong_count(&self.holders) == 1
    }

    /// The first bytes of a stage.
    pub(crate) fn chunk(&self, len: usize) -> ChunkMemory {
        ChunkMemory {
            extent: self.extent.clone().take(len),
            whole: self.extent,
        }
    }
}

/// Memory on devices. A buffer that is passed here may have extents in host memory too. By default
/// there are no devices.
pub trait Devices {
    /// Appends the buffer's bytes.
    fn load_from_device(&mut self, _from: &Buffer, _to: &mut Vec<u8>) -> Result<(), CopyFailed> {
        Err(CopyFailed)
    }
    /// Copies as many of the bytes as fit.
    fn store_on_device(&mut self, _to: &Buffer, _from: &[u8]) -> Result<(), CopyFailed> {
        Err(CopyFailed)
    }
    /// Lets `change` rewrite the buffer, while no other update of this process does.
    fn update_on_device(
        &mut self,
        _buffer: &Buffer,
        _change: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), CopyFailed> {
        Err(CopyFailed)
    }
    /// [`STAGE_SIZE`] more bytes, for copies with the device of that address and any other. They last
    /// as long as the I/O.
    fn add_stage(&mut self, _device_address: u64) -> Option<Extent> {
        None
    }
    /// One end at least is on a device. Both are held until `Engine::on_copy`. The copy fails if the
    /// `lender` has taken its memory back by then.
    fn begin_copy(
        &mut self,
        _from: u64,
        _to: Extent,
        _lender: Option<SessionId>,
        _copy: CopyId,
    ) -> Result<(), CopyFailed> {
        Err(CopyFailed)
    }
    fn export(&mut self, _extent: Extent) -> Option<IpcHandle> {
        None
    }
    /// Maps a peer's extent, for copies into `to`.
    fn import(
        &mut self,
        _lender: SessionId,
        _handle: &IpcHandle,
        _from: Extent,
        _to: &Buffer,
    ) -> Option<Held> {
        None
    }
}

/// Appends the bytes of a buffer, wherever it is.
#[inline]
pub fn load(io: &mut impl Io, from: &Buffer, to: &mut Vec<u8>) -> Result<(), CopyFailed> {
    if from.is_on_device() {
        return io.load_from_device(from, to);
    }
    io.load(from, to);
    Ok(())
}

/// Copies as many of the bytes as fit into a buffer, wherever it is.
#[inline(always)]
pub fn store(io: &mut impl Io, to: &Buffer, from: &[u8]) -> Result<(), CopyFailed> {
    if to.is_on_device() {
        return io.store_on_device(to, from);
    }
    io.store(to, from);
    Ok(())
}

/// The bytes of a buffer that is on a device, for a frame. Of any other, the frame takes them itself.
#[inline]
pub fn host_copy(io: &mut impl Io, of: &Buffer) -> Result<(Vec<u8>, Buffer), CopyFailed> {
    let mut bytes = Vec::new();
    if !of.is_on_device() {
        return Ok((bytes, *of));
    }
    io.load_from_device(of, &mut bytes)?;
    Ok((bytes, Buffer::EMPTY))
}

/// The stages of one direction. Were both to share them, two peers could each hold all theirs for
/// bytes that the other has none to send from.
#[derive(Default)]
pub struct Stages {
    all: Vec<Held>,
    /// When one was last taken, or left by a copy.
    last_moved: Nanos,
    /// Those that wait for the device. A fetch would wait for it too, and hold the endpoint up.
    in_copies: usize,
    /// The peers that have found none, in the order of their turns.
    waiting: VecDeque<PeerId>,
    is_waiting: FxHashSet<PeerId>,
    turn: Option<PeerId>,
}

impl Stages {
    /// After [`RailRefusal::Busy`] the peer gets a turn. After [`RailRefusal::Unregistered`] the bytes
    /// must be fetched: stalled peers hold all stages, or there is no memory.
    pub fn take(
        &mut self,
        peer: PeerId,
        now: Nanos,
        add: impl FnOnce() -> Option<Extent>,
    ) -> Result<Held, RailRefusal> {
        let is_next = self.turn.take_if(|it| *it == peer).is_some() || self.waiting.is_empty();
        if is_next && self.free().is_none() && self.all.len() < MOST_STAGES {
            let extent = add().ok_or(RailRefusal::Unregistered)?;
            debug_assert_eq!(extent.len, STAGE_SIZE);
            self.all.push(Held::new(extent));
        }
        match self.free().cloned() {
            Some(stage) if is_next => {
                self.last_moved = now;
                Ok(stage)
            }
            None if self.is_stuck(now) => Err(RailRefusal::Unregistered),
            _ => {
                if self.is_waiting.insert(peer) {
                    self.waiting.push_back(peer);
                }
                Err(RailRefusal::Busy)
            }
        }
    }

    pub fn begin_copy(&mut self) {
        self.in_copies += 1;
    }

    pub fn end_copy(&mut self, now: Nanos) {
        self.in_copies -= 1;
        self.last_moved = now;
    }

    #[inline]
    pub fn is_wanted(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// A peer that should now try again.
    pub fn next_turn(&mut self, now: Nanos) -> Option<PeerId> {
        let has_news = self.is_wanted() && (self.free().is_some() || self.is_stuck(now));
        self.turn = has_news.then(|| self.waiting.pop_front()).flatten();
        self.turn.inspect(|peer| _ = self.is_waiting.remove(peer))
    }

    fn free(&self) -> Option<&Held> {
        self.all.iter().find(|stage| stage.is_free())
    }

    fn is_stuck(&self, now: Nanos) -> bool {
        self.in_copies == 0 && now > self.last_moved + STAGE_PATIENCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn take(stages: &mut Stages, peer: u32, now: Nanos) -> Result<Held, RailRefusal> {
        let (address, len) = (0, STAGE_SIZE);
        stages.take(PeerId(peer), now, || Some(Extent { address, len }))
    }

    fn exhausted() -> (Stages, Vec<Held>) {
        let mut stages = Stages::default();
        let held = Vec::from_iter(std::iter::from_fn(|| take(&mut stages, 0, 0).ok()));
        assert_eq!(held.len(), MOST_STAGES);
        (stages, held)
    }

    #[test]
    fn peers_get_freed_stages_in_turn_however_often_one_asks() {
        let (mut stages, mut held) = exhausted();
        assert!(take(&mut stages, 1, 0).is_err() && take(&mut stages, 2, 0).is_err());
        for peer in [0, 1, 2, 0] {
            assert_eq!(stages.next_turn(0), None);
            held.swap_remove(0);
            assert_eq!(take(&mut stages, 0, 0).err(), Some(RailRefusal::Busy));
            assert_eq!(stages.next_turn(0), Some(PeerId(peer)));
            held.push(take(&mut stages, peer, 0).unwrap());
        }
    }

    #[test]
    fn nobody_waits_long_for_stages_that_a_stalled_peer_holds() {
        let (mut stages, _held) = exhausted();
        assert_eq!(stages.next_turn(STAGE_PATIENCE), None);
        assert_eq!(stages.next_turn(STAGE_PATIENCE + 1), Some(PeerId(0)));
        let refusal = take(&mut stages, 0, STAGE_PATIENCE + 1).err();
        assert_eq!(refusal, Some(RailRefusal::Unregistered));
    }
}

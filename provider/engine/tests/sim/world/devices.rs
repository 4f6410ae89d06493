//! A node's device. Its long copies happen late, and some of them fail.

use plait_engine::limits::STAGE_SIZE;
use plait_engine::*;

use super::host::SimIo;
use super::network::{Arrival, Life, Network};

#[derive(Clone, Copy, Debug)]
pub struct Device {
    /// The share of the application's extents that are on it.
    pub share: f32,
    pub bytes_per_ns: f64,
    /// The share of long copies that fail.
    pub failing: f32,
    /// The share of handles that a peer can open, and of chunks that a rail takes directly.
    pub mappable: f32,
}

#[derive(Debug)]
pub struct LateCopy {
    id: CopyId,
    from: Extent,
    to: Extent,
    lender: Option<SessionId>,
}

#[derive(Default)]
pub struct DeviceState {
    /// Every copy fails.
    pub is_broken: bool,
    pub stages: usize,
    pub awaited_copies: usize,
    /// When its copies to the host, and those to itself, are through.
    pub busy_until: [Nanos; 2],
}

impl Network {
    /// Whether a rail refuses that chunk.
    pub fn refuses(&mut self, chunk: Extent) -> bool {
        let device = self.setup.device.filter(|_| chunk.is_on_device());
        device.is_some_and(|it| self.chance(1.0 - it.mappable))
            || self.chance(self.setup.unregistered)
    }

    fn awaited_copy(&mut self, node: usize) -> Result<&mut Self, CopyFailed> {
        let device = &mut self.stations[node].device;
        device.awaited_copies += 1;
        if device.is_broken {
            Err(CopyFailed)
        } else {
            Ok(self)
        }
    }
}

impl Devices for SimIo {
    fn load_from_device(&mut self, from: &Buffer, to: &mut Vec<u8>) -> Result<(), CopyFailed> {
        (self.network.borrow_mut().awaited_copy(self.node)?.memory).load(from, to);
        Ok(())
    }

    fn store_on_device(&mut self, to: &Buffer, from: &[u8]) -> Result<(), CopyFailed> {
        (self.network.borrow_mut().awaited_copy(self.node)?.memory).store(to, from);
        Ok(())
    }

    fn update_on_device(
        &mut self,
        buffer: &Buffer,
        change: &mut dyn FnMut(&mut [u8]),
    ) -> Result<(), CopyFailed> {
        let mut bytes = Vec::new();
        self.load_from_device(buffer, &mut bytes)?;
        change(&mut bytes);
        self.store_on_device(buffer, &bytes)
    }

    fn add_stage(&mut self, device_address: u64) -> Option<Extent> {
        assert_ne!(device_address & ON_DEVICE, 0);
        let network = &mut *self.network.borrow_mut();
        network.stations[self.node].device.stages += 1;
        Some(network.memory.allocate_stage(STAGE_SIZE))
    }

    fn begin_copy(
        &mut self,
        from: u64,
        to: Extent,
        lender: Option<SessionId>,
        id: CopyId,
    ) -> Result<(), CopyFailed> {
        let network = &mut *self.network.borrow_mut();
        let (device, from) = (
            network.setup.device.unwrap(),
            Extent {
                address: from,
                ..to
            },
        );
        assert!(from.is_on_device() || to.is_on_device());
        if network.chance(device.failing) {
            return Err(CopyFailed);
        }
        let state = &mut network.stations[self.node].device;
        let until = &mut state.busy_until[usize::from(to.is_on_device())];
        *until = network.now.max(*until) + (to.len as f64 / device.bytes_per_ns) as Nanos;
        let (delay, copy) = (
            *until - network.now,
            LateCopy {
                id,
                from,
                to,
                lender,
            },
        );
        network.hand_after(delay, self.node, Arrival::Copy(copy));
        Ok(())
    }

    fn export(&mut self, _: Extent) -> Option<IpcHandle> {
        Some([7; _])
    }

    fn import(
        &mut self,
        _: SessionId,
        handle: &IpcHandle,
        from: Extent,
        _: &Buffer,
    ) -> Option<Held> {
        let network = &mut *self.network.borrow_mut();
        let refused = 1.0 - network.setup.device?.mappable;
        (*handle == [7; _] && !network.chance(refused)).then(|| Held::new(from))
    }
}

impl SimIo {
    pub fn end_copy(
        &mut self,
        engine: &mut Engine,
        LateCopy {
            id,
            from,
            to,
            lender,
        }: LateCopy,
    ) {
        let mut network = self.network.borrow_mut();
        let is_lent = lender.is_none_or(|session| {
            let ring = self
                .ring_owners
                .iter()
                .find(|owner| *owner.1 == Some(session));
            let ring = ring.map(|(&number, _)| network.ring(self.node, number));
            let writer = ring.filter(|ring| !ring.is_revoked).map(|ring| ring.writer);
            writer.is_some_and(|writer| network.stations[writer].life == Life::Running)
        });
        let failing = network.setup.device.unwrap().failing;
        let works =
            is_lent && !network.stations[self.node].device.is_broken && !network.chance(failing);
        // One that fails touches both ends too.
        let bytes = is_lent.then(|| network.memory.bytes(from).to_vec());
        match bytes.filter(|_| works) {
            Some(bytes) => network.memory.bytes(to).copy_from_slice(&bytes),
            None => network.memory.bytes(to).fill(0xdd),
        }
        drop(network);
        engine.on_copy(self, id, works.then_some(()).ok_or(CopyFailed));
    }
}

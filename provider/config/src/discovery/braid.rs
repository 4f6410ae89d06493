//! A plan's rails as the one NIC that an application sees in `fi_info.nic`.

use plait_ffi::{Nic, PciAddress};

use super::{Plan, RailPlan};

impl Plan {
    /// Counts the rails that carry traffic now, and each port once.
    ///
    /// It has a PCI address only if they all share it: NCCL would hold the whole braid to that
    /// one slot's bandwidth. Nor is it ever down, since MPICH would then pass plait over, which
    /// still has shared memory and takes each rail as it comes up.
    pub fn as_one_nic(&self) -> Nic {
        let mut ports = Vec::from_iter(self.rails.iter().filter(|rail| rail.link_up));
        ports.sort_by_key(|rail| port_of(rail));
        ports.dedup_by_key(|rail| port_of(rail));
        let mbit: u64 = ports.iter().filter_map(|rail| rail.speed_mbit).sum();
        let mtu = ports.iter().filter_map(|rail| rail.mtu).min();
        let slot = ports.first().and_then(|rail| rail.pci_address.as_ref());
        let is_shared =
            |slot: &&String| (ports.iter()).all(|rail| rail.pci_address.as_ref() == Some(slot));
        Nic {
            name: c"plait",
            pci: slot.filter(is_shared).and_then(|it| PciAddress::parse(it)),
            mtu: mtu.unwrap_or(0) as usize,
            bits_per_second: mbit.saturating_mul(1_000_000),
            is_up: !ports.is_empty(),
        }
    }
}

fn port_of(rail: &RailPlan) -> &str {
    rail.netdev.as_ref().unwrap_or(&rail.interface)
}

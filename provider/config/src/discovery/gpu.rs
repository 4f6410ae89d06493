//! What lies near a rank's GPU. A NIC behind the same PCIe switch reaches the GPU's memory at full
//! speed; through the processor it may get a fraction of that.

use std::fs;
use std::path::Path;

use super::interfaces::{entries, numa_node_of};

#[derive(Clone, Debug, Default)]
pub(super) struct Gpu {
    pub numa_node: Option<u32>,
    /// PCI addresses, and how many bridges lie above both that device and the GPU.
    neighbours: Vec<(String, u32)>,
}

impl Gpu {
    /// `devices` has a link for each PCI address, into the tree of bridges.
    pub fn at(devices: &Path, pci_address: &str) -> Option<Self> {
        let own = fs::canonicalize(devices.join(pci_address)).ok()?;
        let neighbour = |entry: fs::DirEntry| {
            let path = fs::canonicalize(entry.path()).ok()?;
            let shared = own.iter().zip(&path).take_while(|(a, b)| a == b);
            let bridges = shared
                .filter(|(name, _)| devices.join(name).is_symlink())
                .count();
            (bridges > 0).then_some((entry.file_name().into_string().ok()?, bridges as u32))
        };
        Some(Self {
            numa_node: numa_node_of(&own),
            neighbours: entries(devices).filter_map(neighbour).collect(),
        })
    }

    pub fn bridges_shared_with(&self, pci_address: &str) -> u32 {
        let known = self
            .neighbours
            .iter()
            .find(|(other, _)| other == pci_address);
        known.map_or(0, |(_, bridges)| *bridges)
    }
}

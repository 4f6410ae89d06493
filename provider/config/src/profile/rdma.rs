//! Whether a rail moves bytes by RDMA. It may if closing a region stops every write to it, since
//! failover must take a buffer back while a write is stalled.

use plait_ffi::private::hidden_getinfo;
use plait_ffi::{Info, InfoRef, library_version, sys};

use super::Profile;
use crate::settings::Rdma;

const CAPS: u64 =
    sys::FI_RMA | sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;
/// The remote CQ data that names a chunk.
const DATA_SIZE: usize = size_of::<u32>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fitness {
    /// It checks a key only at a write's first byte, or is not known to do better.
    Unsafe,
    /// Each grant costs a real registration, which may take longer than the round trip that it saves.
    /// These switches must be on.
    Costly(&'static [&'static str]),
    Good,
}

/// By default cxi sends no remote CQ data, and a closed region stays open while its key is cached.
/// This changes both (`cxip_domain`).
pub(super) const CXI_VARIABLES: &[&str] = &["FI_CXI_ENABLE_WRITEDATA"];

impl Profile {
    /// Adds RDMA to a rail's `info`, if it is wanted and safe. The error says why not.
    pub fn add_rdma(&self, info: &mut Info, wanted: Rdma) -> Result<(), String> {
        self.check_fitness(wanted, |name| std::env::var(name).ok())?;
        let mut hints = info.dup();
        hints.raw_mut().caps = self.caps | CAPS;
        (hints.tx_mut().caps, hints.rx_mut().caps) = (0, 0);
        hints.domain_mut().mr_mode = self.mr_mode;
        hints.domain_mut().cq_data_size = DATA_SIZE;
        let order = if self.loses_write_data {
            sys::FI_ORDER_SAW
        } else {
            0
        };
        hints.tx_mut().msg_order |= order;
        let answer = hidden_getinfo(self.api_version.min(library_version()), &hints).ok();
        let fits = |entry: &&InfoRef| {
            entry.domain_name() == info.domain_name()
                && entry.raw().caps & CAPS == CAPS
                && entry.domain().cq_data_size >= DATA_SIZE
                && entry.tx().msg_order & order == order
                // Software stands in for the NIC, and may go on writing behind a close.
                && !entry.raw().nic.is_null()
        };
        let entry = answer.iter().flat_map(Info::iter).find(fits);
        let entry = entry.ok_or("its provider offers no NIC that writes with remote CQ data")?;
        info.raw_mut().caps = entry.raw().caps;
        (info.tx_mut().caps, info.rx_mut().caps) = (entry.tx().caps, entry.rx().caps);
        info.tx_mut().msg_order |= order;
        info.tx_mut().rma_iov_limit = entry.tx().rma_iov_limit;
        let (domain, offered) = (info.domain_mut(), entry.domain());
        (domain.mr_mode, domain.cq_data_size) = (offered.mr_mode, offered.cq_data_size);
        Ok(())
    }

    fn check_fitness(
        &self,
        wanted: Rdma,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<(), String> {
        let needed = match (self.rdma, wanted) {
            (_, Rdma::Off) => return Err("FI_PLAIT_RDMA is off".into()),
            (Fitness::Unsafe, _) => return Err("its provider cannot revoke a write".into()),
            (Fitness::Costly(_), Rdma::Auto) => return Err("its registrations are costly".into()),
            (Fitness::Costly(needed), Rdma::On) => needed,
            (Fitness::Good, _) => &[],
        };
        // The words that libfabric takes for a switch.
        let is_on = |value: String| ["1", "true", "yes", "on"].contains(&&*value.to_lowercase());
        match needed
            .iter()
            .find(|name| !variable(name).is_some_and(is_on))
        {
            Some(name) => Err(format!("it needs {name}=1")),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rdma_is_used_only_where_a_close_revokes_it() {
        let uses = |provider, wanted| {
            Profile::of(provider)
                .check_fitness(wanted, |_| None)
                .is_ok()
        };
        for provider in [
            "tcp",
            "tcp;ofi_rxm",
            "verbs;ofi_rxd",
            "udp;ofi_rxd",
            "psm3",
            "cxi",
        ] {
            assert!(!uses(provider, Rdma::On), "{provider}");
        }
        assert!(uses("verbs;ofi_rxm", Rdma::Auto) && !uses("verbs;ofi_rxm", Rdma::Off));
        assert!(uses("efa", Rdma::On) && !uses("efa", Rdma::Auto));
    }

    #[test]
    fn cxi_names_the_switch_that_it_lacks() {
        let with = |value: &str| Profile::of("cxi").check_fitness(Rdma::On, |_| Some(value.into()));
        assert_eq!(with("0"), Err("it needs FI_CXI_ENABLE_WRITEDATA=1".into()));
        assert_eq!(with("Yes"), Ok(()));
    }
}

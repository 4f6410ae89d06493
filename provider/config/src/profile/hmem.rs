//! Whether a rail takes device memory itself.

use plait_ffi::private::hidden_getinfo;
use plait_ffi::{Info, InfoRef, library_version, sys};

use super::Profile;

impl Profile {
    /// Adds FI_HMEM to a rail's `info`, if its provider has that for this NIC. Without a NIC it would
    /// only stage, and one message at a time.
    pub fn add_hmem(&self, info: &mut Info) -> bool {
        if self.connect_probes {
            return false;
        }
        let mut hints = info.dup();
        hints.raw_mut().caps |= sys::FI_HMEM;
        (hints.tx_mut().caps, hints.rx_mut().caps) = (0, 0);
        hints.tx_mut().inject_size = 0;
        hints.domain_mut().mr_mode = self.mr_mode | sys::FI_MR_HMEM;
        let answer = hidden_getinfo(self.api_version.min(library_version()), &hints).ok();
        let fits = |entry: &&InfoRef| {
            entry.domain_name() == info.domain_name()
                && entry.raw().caps & hints.raw().caps == hints.raw().caps
                && !entry.raw().nic.is_null()
        };
        let Some(entry) = answer.iter().flat_map(Info::iter).find(fits) else {
            return false;
        };
        info.raw_mut().caps = entry.raw().caps;
        (info.tx_mut().caps, info.rx_mut().caps) = (entry.tx().caps, entry.rx().caps);
        info.tx_mut().inject_size = info.tx().inject_size.min(entry.tx().inject_size);
        info.domain_mut().mr_mode = entry.domain().mr_mode;
        true
    }
}

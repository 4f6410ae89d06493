//! The fabric and domain in which an endpoint opens.

use plait_config::RailPlan;
use plait_ffi::{Cq, Domain, Error, Fabric};

pub struct Site {
    /// A queue that is bound to nothing. The tcp provider drives a whole domain from one set of
    /// sockets, so any of its queues can be slept on. The endpoint's own then needs no wait object,
    /// which would be signalled for every completion.
    pub wait_queue: Option<Cq>,
    pub domain: Domain,
    pub fabric: Fabric,
}

impl Site {
    /// Opens in `shared`, or in a fabric and domain of its own.
    pub fn open(plan: &RailPlan, shared: Option<&(Fabric, Domain)>) -> Result<Self, Error> {
        let (fabric, domain) = shared.cloned().map_or_else(|| plan.open(), Ok)?;
        Ok(Self {
            wait_queue: None,
            domain,
            fabric,
        })
    }

    /// That takes a few milliseconds, which only an endpoint with traffic is worth.
    pub fn with_wait_queue(mut self, plan: &RailPlan) -> Self {
        if plan.profile.separate_wait_queue {
            self.wait_queue = Cq::open_with_fds(&self.domain, 1).ok();
        }
        self
    }
}

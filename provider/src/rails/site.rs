//! The fabric and domain in which a port opens.

use plait_config::RailPlan;
use plait_ffi::{Cq, Domain, Error, Fabric};

pub struct Site {
    /// A queue that is bound to nothing. The tcp provider drives a whole domain from one set of
    /// sockets, so any of its queues can be slept on. The port's own then needs no wait object,
    /// which would be signalled for every completion.
    pub lookout: Option<Cq>,
    pub domain: Domain,
    pub fabric: Fabric,
}

impl Site {
    /// Opens in `shared`, or in a fabric and domain of its own.
    pub fn open(plan: &RailPlan, shared: Option<&(Fabric, Domain)>) -> Result<Self, Error> {
        let (fabric, domain) = shared.cloned().map_or_else(|| plan.open(), Ok)?;
        Ok(Self {
            lookout: None,
            domain,
            fabric,
        })
    }

    /// That takes a few milliseconds, which only a port with traffic is worth.
    pub fn with_lookout(mut self, plan: &RailPlan) -> Self {
        if plan.profile.separate_wait_queue {
            self.lookout = Cq::open_with_fds(&self.domain, 1).ok();
        }
        self
    }
}

//! Rails: endpoints of other providers, opened as discovery planned them.
//!
//! A rail is reopened on a thread of its own, since a close can take seconds.

pub mod connect_probe;
mod endpoint;
mod errors;
mod names;
mod opening;
mod site;

use std::sync::mpsc;
use std::thread::JoinHandle;

use plait_config::RailPlan;
use plait_config::profile::Profile;
use plait_config::settings::Rdma;
use plait_engine::{LocalRail, Nanos, Port, RailAddress, RailClass, RailError, RailRefusal};
use plait_ffi::{Error, sys};

pub use self::endpoint::{OnDevice, Purpose, RailEndpoint, Transfer};
pub use self::errors::{in_own_terms, rail_error, refusal};
use self::opening::Opening;
use crate::{log, process, setup};

type Outcome = Result<RailAddress, RailError>;

#[derive(Clone, Copy)]
pub enum Role {
    Data,
    Contact,
}

pub struct Rail {
    /// `None` while the thread has it.
    opening: Option<Opening>,
    reopening: Option<JoinHandle<(Opening, Outcome)>>,
    pub label: String,
    pub profile: &'static Profile,
    home: RailAddress,
    pub takes_device_memory: bool,
    /// It is polled every time until then.
    pub hot_until: Nanos,
}

impl Drop for Rail {
    fn drop(&mut self) {
        self.reopening.take().map(JoinHandle::join);
    }
}

impl Rail {
    pub fn open(
        mut plan: RailPlan,
        rdma: Rdma,
        wants_hmem: bool,
        tcp_port: Option<u16>,
    ) -> Result<(Self, LocalRail), Error> {
        let (label, profile, near) = (plan.label.clone(), plan.profile, plan.near);
        let has_rdma = profile.add_rdma(&mut plan.info, rdma).inspect_err(|why| {
            let text = format!("{label} moves large messages without RDMA: {why}");
            match rdma == Rdma::On && !profile.connect_probes {
                true => setup::alert_once(&text),
                false => tracing::info!("{text}"),
            }
        });
        let takes_device_memory = wants_hmem && profile.add_hmem(&mut plan.info);
        let mbit = plan
            .speed_mbit
            .filter(|&mbit| mbit > 0 && !profile.connect_probes);
        let prefix_len = plan.address.map_or(0, |address| address.prefix_len());
        let port = Port {
            is_standby: plan.is_standby,
            alias_of: None,
            mtu: plan.mtu,
        };
        let (opening, home) = Opening::open(plan, tcp_port)?;
        let described = LocalRail {
            name: label.clone(),
            address: home.clone(),
            prefix_len,
            near,
            class: match profile.connect_probes {
                true => RailClass::Socket,
                false => RailClass::Nic,
            },
            packet_limit: profile.packet_limit,
            port,
            speed: mbit.map(|mbit| mbit as f64 / 8000.0),
            has_rdma: has_rdma.is_ok(),
        };
        Ok((
            Self {
                opening: Some(opening),
                reopening: None,
                label,
                profile,
                home,
                takes_device_memory,
                hot_until: 0,
            },
            described,
        ))
    }

    pub fn tcp_port(&self) -> Option<u16> {
        self.home
            .socket()
            .filter(|_| self.profile.shares_port_number)
            .map(|socket| socket.port())
    }

    pub fn home(&self) -> &RailAddress {
        &self.home
    }

    /// `None` while it is being reopened.
    pub fn plan(&self) -> Option<&RailPlan> {
        Some(&self.opening.as_ref()?.plan)
    }

    /// The endpoint to send on.
    #[inline(always)]
    pub fn endpoint(&mut self) -> Result<&mut RailEndpoint, RailRefusal> {
        let opening = self.opening.as_mut().ok_or(RailRefusal::Busy)?;
        opening
            .data
            .as_mut()
            .ok_or_else(|| RailRefusal::Failed(rail_error(Error(sys::FI_ENETDOWN))))
    }

    #[inline]
    pub fn endpoint_for(&mut self, role: Role) -> Option<&mut RailEndpoint> {
        let opening = self.opening.as_mut()?;
        match role {
            Role::Data => opening.data.as_mut(),
            Role::Contact => opening.contact.as_mut(),
        }
    }

    pub fn data_endpoint(&mut self) -> Option<&mut RailEndpoint> {
        self.endpoint_for(Role::Data)
    }

    pub fn endpoints(&mut self) -> impl Iterator<Item = &mut RailEndpoint> {
        self.opening
            .iter_mut()
            .flat_map(|opening| opening.data.iter_mut().chain(&mut opening.contact))
    }

    /// Revokes what is exposed of the application's region. False while the rail is being
    /// reopened, which has not done so yet.
    pub fn conceal(&mut self, key: u64) -> bool {
        self.endpoints().for_each(|endpoint| endpoint.conceal(key));
        !self.is_reopening()
    }

    pub fn close_contact(&mut self) {
        self.opening
            .iter_mut()
            .for_each(|opening| opening.contact = None);
    }

    #[inline]
    pub fn is_busy(&self, now: Nanos) -> bool {
        self.data()
            .is_some_and(|endpoint| now < self.hot_until || endpoint.outstanding > 0)
    }

    pub fn has_routes(&self) -> bool {
        self.data().is_some_and(RailEndpoint::has_routes)
    }

    pub fn is_reopening(&self) -> bool {
        self.reopening.is_some()
    }

    /// Whether its peers have all left, and a reopening would give back what they have cost.
    pub fn is_worth_renewing(&self) -> bool {
        self.opening
            .as_ref()
            .is_some_and(Opening::is_worth_renewing)
    }

    /// Returns the outcome only if there was no thread to be had, and it is done already.
    pub fn begin_reopening(&mut self) -> Option<Outcome> {
        let (sender, receiver) = mpsc::channel::<Opening>();
        let home = self.home.clone();
        let thread = process::spawn("plait-reopen", move || {
            let mut opening = receiver.recv().expect("the rail follows its thread");
            let outcome = opening.reopen(&home);
            log::flush();
            (opening, outcome)
        });
        match thread {
            Ok(thread) => {
                self.reopening = Some(thread);
                let _ = sender.send(self.opening.take()?);
                None
            }
            Err(_) => Some(self.opening.as_mut()?.reopen(&self.home)),
        }
    }

    pub fn poll_reopening(&mut self) -> Option<Outcome> {
        self.reopening
            .as_ref()
            .filter(|thread| thread.is_finished())?;
        self.await_reopening()
    }

    /// A panic of the thread goes on in the caller.
    pub fn await_reopening(&mut self) -> Option<Outcome> {
        let joined = self.reopening.take()?.join();
        let (opening, outcome) = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        self.opening = Some(opening);
        Some(outcome)
    }

    #[inline]
    fn data(&self) -> Option<&RailEndpoint> {
        self.opening.as_ref()?.data.as_ref()
    }
}

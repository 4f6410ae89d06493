//! One host's part in a check: joins the coordinator, then opens endpoints and runs exercises
//! as it is told. It ends as soon as the coordinator is gone.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result};
use plait_ffi::sockaddr;
use serde::{Deserialize, Serialize};

use super::beacon::Beacon;
use super::model::{Node, Options};
use super::pairing::Candidate;
use super::survey::Survey;
use crate::channel::Channel;
use crate::exercise::link::Link;
use crate::exercise::{self, Plan};
use crate::job::{self, Invitation};

/// plait may first have to try other pairings, or turn to a standby.
const SEARCH_TIME: Duration = Duration::from_secs(3);

/// What an agent tells of its host as it joins.
#[derive(Deserialize, Serialize)]
pub struct Greeting {
    /// The same for all processes that share a network stack.
    pub identity: String,
    pub node: Node,
    pub candidates: Vec<Candidate>,
    pub beacon_port: u16,
    /// Why plait would not start here.
    pub defect: Option<String>,
}

#[derive(Debug, Deserialize, Serialize)]
pub enum Order {
    /// Open an endpoint on one candidate, or else plait's own. Answered with its address.
    Open {
        rail: Option<usize>,
        memory: usize,
    },
    Connect(Vec<u8>),
    /// Lead the exercise, or follow it if there is no plan. Answered with the outcome.
    Exercise(Option<Plan>),
    Close,
    /// Answered with the cure, if a candidate's packets for that address leave by another interface.
    FindRoute {
        rail: usize,
        to: IpAddr,
    },
    Shine {
        port: u16,
        nonce: u64,
    },
    ReportSightings {
        nonce: u64,
    },
    Leave,
}

/// Every order is answered with one of these.
pub type Answer<T> = Result<T, String>;

pub struct Agent {
    channel: Channel,
    survey: Survey,
    beacon: Beacon,
    link: Option<Link>,
    /// The address of that link's rail.
    source: Option<SocketAddr>,
    rail_timeout: Duration,
}

impl Agent {
    pub fn join(
        invitation: &Invitation,
        seat: usize,
        name: &str,
        options: &Options,
    ) -> Result<Self> {
        let survey = Survey::with_standby();
        let beacon = Beacon::open(&survey.rails).context("cannot open a UDP socket")?;
        let (rails, unused) = (survey.rails.clone(), survey.unused.clone());
        let greeting = Greeting {
            identity: job::host_identity(),
            node: Node {
                name: name.to_owned(),
                rails,
                unused,
                provider_error: survey.endpoint(None).err().map(|error| error.to_string()),
                shared_ports: survey.shared_ports.clone(),
            },
            candidates: survey.candidates.clone(),
            beacon_port: beacon.port()?,
            defect: survey.defect.clone(),
        };
        Ok(Self {
            channel: invitation.join(seat, greeting, options.timeout)?,
            survey,
            beacon,
            link: None,
            source: None,
            rail_timeout: options.rail_timeout,
        })
    }

    pub fn serve(mut self) -> Result<()> {
        loop {
            match self.channel.receive(None).context("lost the first host")? {
                Order::Open { rail, memory } => self.answer(|agent| agent.open(rail, memory)),
                Order::Connect(address) => self.answer(|agent| agent.connect(address)),
                Order::FindRoute { rail, to } => {
                    self.answer(|agent| Ok(agent.survey.plan(rail)?.missing_route(to)))
                }
                Order::Exercise(plan) => self.answer(|agent| {
                    let link = agent.link()?;
                    Ok(match plan {
                        Some(plan) => exercise::lead(link, &plan, &|| ()),
                        None => exercise::follow(link, &|| ()),
                    })
                }),
                Order::Close => {
                    self.link = None;
                    self.answer(|_| Ok(()))
                }
                Order::Shine { port, nonce } => {
                    self.beacon.shine(port, nonce);
                    self.answer(|_| Ok(()))
                }
                Order::ReportSightings { nonce } => {
                    self.answer(|agent| Ok(agent.beacon.sightings(nonce)))
                }
                Order::Leave => return Ok(()),
            }?;
        }
    }

    fn answer<T: Serialize>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<()> {
        let answer: Answer<T> = work(self).map_err(|error| format!("{error:#}"));
        self.channel.send(&answer)
    }

    fn open(&mut self, rail: Option<usize>, memory: usize) -> Result<Vec<u8>> {
        let info = self.survey.endpoint(rail)?;
        self.source = rail.and_then(|rail| self.survey.plan(rail).ok()?.socket());
        let patience = self.rail_timeout + rail.map_or(SEARCH_TIME, |_| Duration::ZERO);
        self.link
            .insert(Link::open(&info, true, memory, patience)?)
            .address()
    }

    /// The scope of a link-local address is an interface's index, which differs from host to host.
    fn connect(&mut self, mut address: Vec<u8>) -> Result<()> {
        if let (Some(SocketAddr::V6(own)), Some(SocketAddr::V6(mut peer))) =
            (self.source, sockaddr::decode(&address))
        {
            peer.set_scope_id(own.scope_id());
            address = sockaddr::encode(peer.into());
        }
        self.link()?.connect(&address)
    }

    fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().context("no endpoint is open")
    }
}

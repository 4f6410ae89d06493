//! One host's part in a check: joins the coordinator, then opens endpoints and runs exercises
//! as it is told. It ends as soon as the coordinator is gone.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::beacon::Beacon;
use super::model::{Node, Options};
use super::pairing::Candidate;
use super::survey::Survey;
use crate::channel::Channel;
use crate::exercise::link::Link;
use crate::exercise::{self, Plan};
use crate::job::{self, Invitation};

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
    /// Open an endpoint on one rail, or else plait's own. Answered with its address.
    Open {
        rail: Option<usize>,
        memory: usize,
    },
    Connect(Vec<u8>),
    /// Lead the exercise, or follow it if there is no plan. Answered with the outcome.
    Exercise(Option<Plan>),
    Close,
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
    rail_timeout: Duration,
}

impl Agent {
    pub fn join(
        invitation: &Invitation,
        seat: usize,
        name: &str,
        options: &Options,
    ) -> Result<Self> {
        let survey = Survey::take();
        let beacon = Beacon::open(&survey.rails).context("cannot open a UDP socket")?;
        let (rails, unused) = (survey.rails.clone(), survey.unused.clone());
        let greeting = Greeting {
            identity: job::host_identity(),
            node: Node {
                name: name.to_owned(),
                rails,
                unused,
                provider_error: survey.endpoint(None).err().map(|error| error.to_string()),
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
            rail_timeout: options.rail_timeout,
        })
    }

    pub fn serve(mut self) -> Result<()> {
        loop {
            match self.channel.receive(None).context("lost the first host")? {
                Order::Open { rail, memory } => self.answer(|agent| agent.open(rail, memory)),
                Order::Connect(address) => self.answer(|agent| agent.link()?.connect(&address)),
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
        self.link
            .insert(Link::open(&info, true, memory, self.rail_timeout)?)
            .address()
    }

    fn link(&mut self) -> Result<&mut Link> {
        self.link.as_mut().context("no endpoint is open")
    }
}

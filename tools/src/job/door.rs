//! The port at which a job's first process lets the others in. Only one that has the invitation's
//! token and an expected seat gets in, and none is waited for without limit.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::channel::{self, Channel};

const POLL: Duration = Duration::from_millis(20);

/// Where the first process listens, and the word that lets another in.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Invitation {
    /// Names and addresses of one host, the best first.
    pub hosts: Vec<String>,
    pub port: u16,
    pub token: String,
}

/// A guest's first line. The answer is `true`, or the connection is closed.
#[derive(Deserialize, Serialize)]
struct Hello<G> {
    token: String,
    /// Its place in the list of hosts, or its rank.
    seat: usize,
    #[serde(flatten)]
    greeting: G,
}

pub struct Door {
    listener: TcpListener,
    token: String,
}

impl Invitation {
    /// Gives up in half the time that the door stays open, so that the reason is known by then.
    pub fn join(
        &self,
        seat: usize,
        greeting: impl Serialize,
        timeout: Duration,
    ) -> Result<Channel> {
        let hello = Hello {
            token: self.token.clone(),
            seat,
            greeting,
        };
        let patience = timeout / 2;
        Channel::dial(&self.hosts, self.port, patience, |channel| {
            channel.send(&hello)?;
            channel.receive::<bool>(Some(patience)).map(drop)
        })
    }
}

fn new_token() -> String {
    format!("{:032x}", rand::random::<u128>())
}

impl Door {
    /// With a token of its own. Port 0 is any free one.
    pub fn open(port: u16) -> Result<Self> {
        Self::with_token(port, new_token())
    }

    /// For a job that is all in this process.
    pub fn on_loopback() -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
        Ok(Self {
            listener: listener.context("cannot listen on loopback")?,
            token: new_token(),
        })
    }

    pub fn with_token(port: u16, token: String) -> Result<Self> {
        let listener = channel::listen(port)?;
        Ok(Self { listener, token })
    }

    pub fn invitation(&self, hosts: Vec<String>) -> Result<Invitation> {
        Ok(Invitation {
            hosts,
            port: self.listener.local_addr()?.port(),
            token: self.token.clone(),
        })
    }

    /// For the first process's own threads.
    pub fn local_invitation(&self) -> Result<Invitation> {
        self.invitation(vec!["127.0.0.1".into()])
    }

    /// Each guest that came in time, by its seat. The port then closes.
    pub fn admit<G: DeserializeOwned + Send + 'static>(
        self,
        seats: &[usize],
        timeout: Duration,
    ) -> Result<BTreeMap<usize, (G, Channel)>> {
        let deadline = Instant::now() + timeout;
        let (arrive, arrivals) = mpsc::channel();
        let mut guests = BTreeMap::new();
        while guests.len() < seats.len() && Instant::now() < deadline {
            if let Some(mut channel) = channel::accept(&self.listener, Some(Instant::now() + POLL))?
            {
                // On a thread, so that a stranger who says nothing holds nobody up.
                let arrive = arrive.clone();
                thread::spawn(move || {
                    let hello = channel.receive::<Hello<G>>(Some(timeout)).ok()?;
                    arrive.send((hello, channel)).ok()
                });
            }
            for (hello, mut channel) in arrivals.try_iter() {
                let is_invited = hello.token == self.token && seats.contains(&hello.seat);
                if is_invited && channel.send(&true).is_ok() {
                    guests.insert(hello.seat, (hello.greeting, channel));
                }
            }
        }
        Ok(guests)
    }
}

//! The process that does one side of one check, or a survey: all that ever calls libfabric.
//! Its stdin is a socket to its agent, which leaves stdout and stderr to the providers.

use std::cell::Cell;
use std::io::{self, BufRead, BufReader};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;
use std::rc::Rc;
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::thread;

use anyhow::{Context, Result, bail};
use nix::sys::prctl;
use nix::sys::signal::Signal;

use super::checks;
use super::node::Inventory;
use super::protocol::{Assignment, Contact, Cue, Event, Work};
use crate::channel;
use crate::exercise::link::Link;

struct Worker {
    agent: UnixStream,
    cues: Receiver<Cue>,
    was_stopped: Cell<bool>,
}

pub fn run() -> Result<ExitCode> {
    // Even one that hangs in a provider must not outlive the job.
    prctl::set_pdeathsig(Signal::SIGKILL)?;
    let agent = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut lines = BufReader::new(agent.try_clone()?)
        .lines()
        .map_while(Result::ok);
    let work = lines
        .next()
        .and_then(|line| serde_json::from_str(&line).ok());
    let work = work.context("only plait selftest starts this command")?;
    let (pass_on, cues) = mpsc::channel();
    thread::spawn(move || {
        lines.try_for_each(|line| pass_on.send(serde_json::from_str(&line).ok()?).ok())
    });
    let worker = Rc::new(Worker {
        agent,
        cues,
        was_stopped: Cell::new(false),
    });
    match work {
        Work::Survey => worker.tell(&Event::Surveyed(Inventory::take())),
        Work::Check(assignment) => worker.check(&assignment),
    }
    Ok(ExitCode::SUCCESS)
}

impl Worker {
    fn tell(&self, event: &Event) {
        // If the agent has gone, the kernel is about to end this process.
        let _ = channel::write_line(&mut &self.agent, event);
    }

    fn check(self: &Rc<Self>, assignment: &Assignment) {
        let doing = |step| self.tell(&Event::Doing(step));
        let (mut link, contact) = match checks::open(assignment, doing) {
            Ok(Some(opened)) => opened,
            Ok(None) => self.give_up(&Event::NotOffered),
            Err(error) => self.give_up(&Event::Failed(format!("{error:#}"))),
        };
        match self.converse(&mut link, contact, assignment) {
            Ok(()) => doing("closing its endpoint".into()),
            Err(_) if self.was_stopped.get() => self.give_up(&Event::Stopped),
            Err(error) => self.give_up(&Event::Failed(format!("{error:#}"))),
        }
    }

    fn converse(
        self: &Rc<Self>,
        link: &mut Link,
        own: Contact,
        assignment: &Assignment,
    ) -> Result<()> {
        let doing = |step| self.tell(&Event::Doing(step));
        let own_limit = own.largest_message;
        self.tell(&Event::Opened(own));
        let Cue::Run(peer) = self.cues.recv()? else {
            bail!("no address came");
        };
        doing("inserting the other side's address".into());
        link.connect(&peer.address)?;
        link.set_peer_window(peer.window);
        let worker = self.clone();
        link.give_up_when(move || {
            if worker.cues.try_recv().is_ok() {
                worker.was_stopped.set(true);
            }
            worker.was_stopped.get()
        });
        let limit = own_limit.min(peer.largest_message);
        let findings = checks::run(link, assignment, limit, doing)?;
        link.drain_sends(0)?;
        doing("waiting for the other side to finish".into());
        self.tell(&Event::Done(findings));
        // The other side's last sends may still need this one's provider to answer.
        loop {
            match self.cues.try_recv() {
                Ok(Cue::Close) => return Ok(()),
                Ok(_) | Err(TryRecvError::Empty) => link.poll()?,
                Err(error) => return Err(error.into()),
            }
            thread::yield_now();
        }
    }

    /// Waits to be killed: to close under the other side's sends could add a second failure.
    fn give_up(&self, event: &Event) -> ! {
        self.tell(event);
        loop {
            thread::park();
        }
    }
}

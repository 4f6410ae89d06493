//! One rank's part: starts and kills the processes that the coordinator asks for, and carries
//! their words. It answers whatever they do, and ends as soon as the coordinator is gone.

use std::env;
use std::process::Command;
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::child::Child;
use super::launcher;
use super::node::System;
use super::protocol::{Ending, Event, Order, Subject, Task, Work};
use crate::channel::Channel;
use crate::job::{self, Invitation};
use crate::providers;

#[derive(Deserialize, Serialize)]
pub struct Greeting {
    /// The same for all ranks of a node.
    pub identity: String,
    pub system: System,
}

enum Input {
    Order(Result<Order>),
    /// From the child with this number; `None` once it has hung up.
    Child(u64, Option<Event>),
}

struct Agent {
    coordinator: Channel,
    inputs: Sender<Input>,
    child: Option<Child>,
    /// Tells the present child's words from the last words of one that was killed.
    child_number: u64,
}

pub fn serve(invitation: &Invitation, rank: usize, timeout: Duration) -> Result<()> {
    let greeting = Greeting {
        identity: job::host_identity(),
        system: System::read(),
    };
    let mut orders = invitation.join(rank, greeting, timeout)?;
    let (inputs, inbox) = mpsc::channel();
    let mut agent = Agent {
        coordinator: orders.try_clone()?,
        inputs: inputs.clone(),
        child: None,
        child_number: 0,
    };
    thread::spawn(move || orders.forward(|order| inputs.send(Input::Order(order)).is_ok()));
    loop {
        match inbox.recv()? {
            Input::Order(order) => match order.context("lost rank 0")? {
                Order::Start(task) => agent.start(&task)?,
                Order::Tell(cue) => agent.child.iter().for_each(|child| child.tell(&cue)),
                Order::Kill => agent.end(Child::kill)?,
                Order::Leave => return Ok(()),
            },
            Input::Child(number, _) if number != agent.child_number => {}
            Input::Child(_, Some(event)) => agent.coordinator.send(&event)?,
            Input::Child(_, None) => agent.end(Child::reap)?,
        }
    }
}

impl Agent {
    fn start(&mut self, task: &Task) -> Result<()> {
        let (inputs, number) = (self.inputs.clone(), self.child_number);
        let hear = move |event| drop(inputs.send(Input::Child(number, event)));
        match command_for(task).and_then(|command| Child::start(command, hear)) {
            Ok(child) => {
                if let Task::Work(work) = task {
                    child.tell(work);
                }
                self.child = Some(child);
                Ok(())
            }
            Err(error) => self.coordinator.send(&Event::Ended(Ending {
                mishap: Some(format!("{error:#}")),
                output: String::new(),
            })),
        }
    }

    /// A child that ended by itself just before the order to kill it has been reported already.
    fn end(&mut self, how: fn(Child) -> Ending) -> Result<()> {
        let Some(child) = self.child.take() else {
            return Ok(());
        };
        self.child_number += 1;
        self.coordinator.send(&Event::Ended(how(child)))
    }
}

fn command_for(task: &Task) -> Result<Command> {
    let (program, argument) = match task {
        Task::LauncherVersion => (
            launcher::program().context("no known launcher")?,
            "--version",
        ),
        Task::Info => (env::current_exe()?, "info"),
        Task::Work(_) => (env::current_exe()?, "selftest-worker"),
    };
    let mut command = Command::new(program);
    command.arg(argument).env_remove(providers::FILTER);
    command.envs(providers::every_rail());
    // The PSM libraries, which libfabric may load, turn a crash into an exit and a stray file.
    set_default(&mut command, "IPATH_NO_BACKTRACE", "1");
    set_default(&mut command, "HFI_NO_BACKTRACE", "1");
    if let Task::Work(Work::Check(assignment)) = task {
        if let Subject::PlaitOver(rails) = &assignment.subject {
            command.env("FI_PLAIT_RAILS", rails);
        }
        if !matches!(assignment.subject, Subject::BareRail(_)) {
            // As in a job, where this hides the rails' providers.
            command.env(providers::FILTER, plait_config::NAME);
            command.env("FI_PLAIT_STATS", "on");
        }
    }
    Ok(command)
}

fn set_default(command: &mut Command, name: &str, value: &str) {
    if env::var_os(name).is_none() {
        command.env(name, value);
    }
}

//! The coordinator's connections to the agents, with all that they say in one queue.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::protocol::{Ending, Event, Order, Task};
use super::trial::TIME_TO_KILL;
use crate::channel::Channel;

/// An error is that agent's last news.
type News = (usize, Result<Event>);

pub struct Agents {
    /// By rank, for as long as it is there.
    channels: BTreeMap<usize, Channel>,
    sender: Sender<News>,
    news: Receiver<News>,
}

/// What came of a task that needs no partner.
#[derive(Default)]
pub struct Answer {
    pub event: Option<Event>,
    pub ending: Ending,
}

impl Agents {
    pub fn new() -> Self {
        let (sender, news) = mpsc::channel();
        Self {
            channels: BTreeMap::new(),
            sender,
            news,
        }
    }

    pub fn add(&mut self, rank: usize, mut channel: Channel) -> Result<()> {
        self.channels.insert(rank, channel.try_clone()?);
        let news = self.sender.clone();
        thread::spawn(move || {
            channel.forward(|event| news.send((rank, event)).is_ok());
        });
        Ok(())
    }

    pub fn has(&self, rank: usize) -> bool {
        self.channels.contains_key(&rank)
    }

    /// A broken connection shows in the news.
    pub fn send(&mut self, rank: usize, order: &Order) {
        if let Some(channel) = self.channels.get_mut(&rank) {
            let _ = channel.send(order);
        }
    }

    /// Nothing more is heard of it.
    pub fn dismiss(&mut self, rank: usize) {
        self.send(rank, &Order::Leave);
        self.channels.remove(&rank);
    }

    pub fn dismiss_all(&mut self) {
        while let Some(&rank) = self.channels.keys().next() {
            self.dismiss(rank);
        }
    }

    /// None once the deadline has passed.
    pub fn hear(&mut self, deadline: Instant) -> Option<News> {
        loop {
            let limit = deadline.saturating_duration_since(Instant::now());
            let (rank, event) = self.news.recv_timeout(limit).ok()?;
            if self.has(rank) {
                if event.is_err() {
                    self.channels.remove(&rank);
                }
                return Some((rank, event));
            }
        }
    }

    /// Has each of `ranks` do `task`, all at once and within `limit`. No trial may be running.
    /// Any other rank that is lost meanwhile has an answer too, which says so.
    pub fn ask(
        &mut self,
        ranks: &[usize],
        task: &Task,
        limit: Duration,
    ) -> BTreeMap<usize, Answer> {
        let mut pending: Vec<usize> = ranks.iter().copied().filter(|&it| self.has(it)).collect();
        let mut answers = BTreeMap::<usize, Answer>::new();
        let mut overdue = Vec::new();
        for (order, limit) in [
            (Order::Start(task.clone()), limit),
            (Order::Kill, TIME_TO_KILL),
        ] {
            if matches!(order, Order::Kill) {
                overdue.clone_from(&pending);
            }
            pending.iter().for_each(|&rank| self.send(rank, &order));
            let deadline = Instant::now() + limit;
            while !pending.is_empty()
                && let Some((rank, event)) = self.hear(deadline)
            {
                let answer = answers.entry(rank).or_default();
                match event {
                    Ok(Event::Ended(ending)) => answer.ending = ending,
                    Err(error) => {
                        answer.ending.mishap = Some(format!("the rank was lost: {error:#}"))
                    }
                    Ok(event) => {
                        answer.event = Some(event);
                        continue;
                    }
                }
                pending.retain(|&other| other != rank);
            }
        }
        pending.into_iter().for_each(|rank| self.dismiss(rank));
        for rank in overdue {
            let hang = format!("it hung, and was killed after {:.0} s", limit.as_secs_f64());
            answers.entry(rank).or_default().ending.mishap = Some(hang);
        }
        answers
    }
}

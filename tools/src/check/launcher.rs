//! A check over ssh, seen from where it was typed: starts every host, makes the first one that
//! answers the coordinator, and waits for its report. Every wait is bounded.

use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

use super::model::{Finding, Kind, Options, Report};
use super::remote::{Cue, Event, VERSION};
use super::session::{News, Session};
use super::ssh::Ssh;
use crate::job::hosts::Host;
use crate::job::{Invitation, address};
use crate::output;

const HEARTBEAT: Duration = Duration::from_millis(250);
/// How long the hosts get to exit by themselves, before their ssh is killed.
const FAREWELL: Duration = Duration::from_secs(2);

struct Launcher<'a> {
    hosts: &'a [Host],
    options: Options,
    sessions: Vec<Session>,
    news: Receiver<News>,
    last_heartbeat: Option<Instant>,
    invitation: Option<Invitation>,
    report: Option<Report>,
}

pub fn run(hosts: &[Host], ssh: &Ssh, options: Options) -> Result<Report> {
    let (sender, news) = mpsc::channel();
    let interrupt = sender.clone();
    ctrlc::set_handler(move || drop(interrupt.send(News::Interrupted)))?;
    output::note(format!(
        "starting on {}",
        output::count(hosts.len(), "host")
    ));
    let start = |(seat, host)| Session::start(ssh.start(host), seat, &sender);
    let sessions = hosts.iter().enumerate().map(start).collect::<Result<_>>()?;
    let mut launcher = Launcher {
        hosts,
        options,
        sessions,
        news,
        last_heartbeat: None,
        invitation: None,
        report: None,
    };
    let report = launcher.conduct(ssh);

    launcher.sessions.iter_mut().for_each(Session::hang_up);
    let all_ended = |launcher: &Launcher| {
        launcher
            .sessions
            .iter()
            .all(|session| session.has_ended() || session.host_name.is_none())
    };
    let _ = launcher.wait(Some(FAREWELL), all_ended);
    report
}

impl Launcher<'_> {
    fn conduct(&mut self, ssh: &Ssh) -> Result<Report> {
        let (started, mut faults) = self.await_starts()?;
        let mut report = Report::default();
        if let [first, _, ..] = started[..] {
            match self.coordinate(&started, ssh)? {
                Some(finished) => report = finished,
                None => {
                    let why = format!("was lost while it led the check: {}", self.explain(first));
                    faults.push(Finding::unreachable(&self.hosts[first].name, &why));
                }
            }
        }
        for fault in report
            .faults
            .iter_mut()
            .filter(|fault| fault.kind == Kind::UnreachableHost)
        {
            let seat = self
                .hosts
                .iter()
                .position(|host| host.name == fault.hosts[0]);
            if let Some(words) = seat.and_then(|seat| self.sessions[seat].last_words()) {
                fault.message += &format!(": {words}");
            }
        }
        report.faults.splice(..0, faults);
        report.ok &= report.faults.is_empty();
        Ok(report)
    }

    /// The seats of the hosts that started, and a fault for each of the others.
    fn await_starts(&mut self) -> Result<(Vec<usize>, Vec<Finding>)> {
        self.wait(Some(self.options.timeout), |launcher| {
            launcher
                .sessions
                .iter()
                .all(|session| session.host_name.is_some() || session.has_ended())
        })?;
        let (started, failed): (Vec<usize>, Vec<usize>) =
            (0..self.hosts.len()).partition(|&seat| {
                let session = &self.sessions[seat];
                session.host_name.is_some() && session.failure.is_none() && !session.has_ended()
            });
        let fault = |seat: usize| {
            self.sessions[seat].hang_up();
            let why = format!("did not start: {}", self.explain(seat));
            output::note(format!("{} {why}", self.hosts[seat].name));
            Finding::unreachable(&self.hosts[seat].name, &why)
        };
        Ok((started, failed.into_iter().map(fault).collect()))
    }

    /// The first host's report, unless that host is lost.
    fn coordinate(&mut self, seats: &[usize], ssh: &Ssh) -> Result<Option<Report>> {
        let (first, options, hosts) = (seats[0], self.options, self.hosts);
        let name = |seat: usize| hosts[seat].name.clone();
        let target = ssh.target(&hosts[first]);
        let own_name = self.sessions[first]
            .host_name
            .as_deref()
            .unwrap_or_default();
        let choice = address::choose(&target, address::resolve(&target), own_name);
        choice.warning.iter().for_each(output::warn);

        let guests = seats.iter().map(|&seat| (seat, name(seat))).collect();
        self.sessions[first].cue(&Cue::Lead {
            name: name(first),
            guests,
            options,
        });
        self.sessions[first].last_heard = Instant::now();
        let is_lost = |launcher: &Self| {
            let session = &launcher.sessions[first];
            session.has_ended() || session.last_heard.elapsed() > options.timeout
        };
        self.wait(None, |launcher| {
            launcher.invitation.is_some() || is_lost(launcher)
        })?;
        let Some(mut invitation) = self.invitation.take() else {
            return Ok(None);
        };

        // The host's own addresses are the last resort, for when ssh goes through a gateway.
        invitation
            .hosts
            .retain(|address| !choice.hosts.contains(address));
        invitation.hosts.splice(..0, choice.hosts);
        if let Some(best) = invitation.hosts.first() {
            output::note(format!(
                "{} leads, at {best} port {}",
                name(first),
                invitation.port
            ));
        }
        for &seat in &seats[1..] {
            let invitation = invitation.clone();
            self.sessions[seat].cue(&Cue::Join {
                name: name(seat),
                seat,
                invitation,
                options,
            });
        }
        self.wait(None, |launcher| {
            launcher.report.is_some() || is_lost(launcher)
        })?;
        Ok(self.report.take())
    }

    fn explain(&self, seat: usize) -> String {
        let session = &self.sessions[seat];
        let silence = format!("no answer in {:.1} s", self.options.timeout.as_secs_f64());
        match (session.has_ended(), session.last_words()) {
            (true, words) => words.unwrap_or("ssh ended without a word".into()),
            (false, Some(words)) if session.failure.is_some() => words,
            (false, Some(words)) => format!("{silence}, after: {words}"),
            (false, None) => silence,
        }
    }

    /// Takes news and sends heartbeats until `done`, or for at most `limit`.
    fn wait(&mut self, limit: Option<Duration>, done: impl Fn(&Self) -> bool) -> Result<()> {
        let start = Instant::now();
        while !done(self) && limit.is_none_or(|limit| start.elapsed() < limit) {
            if self
                .last_heartbeat
                .is_none_or(|last| last.elapsed() >= HEARTBEAT)
            {
                self.last_heartbeat = Some(Instant::now());
                let heartbeat = Cue::Heartbeat {
                    silence: 3 * self.options.timeout + FAREWELL,
                };
                self.sessions
                    .iter_mut()
                    .for_each(|session| session.cue(&heartbeat));
            }
            match self.news.recv_timeout(HEARTBEAT) {
                Ok(News::Event(seat, event)) => self.take(seat, event),
                Ok(News::Stderr(seat, line)) => {
                    if self.sessions[seat].host_name.is_some() {
                        let text = line.strip_prefix("plait: ").unwrap_or(&line);
                        output::note(format!("{}: {text}", self.hosts[seat].name));
                    }
                    self.sessions[seat].stderr.push(line);
                }
                Ok(News::Closed(seat)) => self.sessions[seat].open_streams -= 1,
                Ok(News::Interrupted) => bail!("interrupted"),
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn take(&mut self, seat: usize, event: Event) {
        let session = &mut self.sessions[seat];
        session.last_heard = Instant::now();
        match event {
            Event::Started { version, host_name } => {
                session.host_name = Some(host_name);
                // Banners and notes on host keys explain no later failure.
                session.stderr.clear();
                if version != VERSION {
                    session.failure = Some(format!("it has plait {version}, not {VERSION}"));
                }
            }
            Event::Listening(invitation) => self.invitation = Some(invitation),
            Event::Progress(text) => output::note(text),
            Event::Finished(report) => self.report = Some(report),
            Event::Failed(why) => session.failure = Some(why),
            Event::Heartbeat => {}
        }
    }
}

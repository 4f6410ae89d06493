//! One check between two workers, as the coordinator follows it. No I/O: the caller passes in
//! events and the time, and sends the orders. Every wait has a deadline, so a trial always ends.
//!
//! Both open, both run, and only when both are done does either close. After a failure the other
//! side is asked to stop, which shows whether it hangs, and then both are killed.

use std::time::{Duration, Instant};

use super::protocol::{
    Assignment, Check, Contact, Cue, Ending, Event, Findings, Options, Order, Subject, Task, Work,
};
use super::report::{Account, Failure, FailureKind, Outcome, Status};
use crate::exercise::Side;

/// Longer than an agent waits for a child that it has killed.
pub const TIME_TO_KILL: Duration = Duration::from_secs(30);
/// A worker looks for the cue to stop only between its waits, and on a busy node not at once.
const LEAST_TIME_TO_STOP: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Opening,
    Running,
    Stopping,
    /// It waits for the other side.
    Idle,
    Closing,
    Killed,
    Ended,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    Running,
    Ending,
}

struct Participant {
    phase: Phase,
    doing: String,
    last_heard: Instant,
    deadline: Option<Instant>,
    contact: Option<Contact>,
    account: Account,
}

pub struct Trial {
    check: Check,
    options: Options,
    began: Instant,
    stage: Stage,
    is_offered: bool,
    sides: [Participant; 2],
    orders: Vec<(usize, Order)>,
}

impl Participant {
    /// The first failure stands: the others follow from it.
    fn fail(&mut self, kind: FailureKind, what: &str) {
        let message = format!("while {}: {what}", self.doing);
        self.account
            .failure
            .get_or_insert(Failure { kind, message });
    }

    fn enter(&mut self, phase: Phase, deadline: Option<Instant>) {
        self.phase = phase;
        self.deadline = deadline;
    }

    fn is_busy(&self) -> bool {
        !matches!(self.phase, Phase::Idle | Phase::Ended)
    }

    fn end(&mut self, Ending { mishap, output }: Ending) {
        let mishap = match self.phase {
            Phase::Killed => None,
            Phase::Closing => mishap,
            _ => mishap.or(Some("the process exited".into())),
        };
        if let Some(mut what) = mishap {
            if let Some(line) = output.lines().next_back() {
                what += &format!("; its last words: {line}");
            }
            self.fail(FailureKind::Crash, &what);
        }
        self.account.output = output;
        self.enter(Phase::Ended, None);
    }
}

impl Trial {
    pub fn start(check: Check, subjects: &[Subject; 2], options: Options, now: Instant) -> Self {
        let start = |side: Side| {
            let subject = subjects[side as usize].clone();
            let work = Work::Check(Assignment {
                check,
                subject,
                side,
                options,
            });
            (side as usize, Order::Start(Task::Work(work)))
        };
        let participant = |_| Participant {
            phase: Phase::Opening,
            doing: "starting".into(),
            last_heard: now,
            deadline: Some(now + options.silence_limit()),
            contact: None,
            account: Account::default(),
        };
        Self {
            check,
            options,
            began: now,
            stage: Stage::Opening,
            is_offered: true,
            sides: [0, 1].map(participant),
            orders: [Side::First, Side::Second].map(start).into(),
        }
    }

    /// Each with the side that it is for.
    pub fn take_orders(&mut self) -> Vec<(usize, Order)> {
        std::mem::take(&mut self.orders)
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.sides.iter().filter_map(|side| side.deadline).min()
    }

    pub fn is_over(&self) -> bool {
        self.sides.iter().all(|side| side.phase == Phase::Ended)
    }

    pub fn hear(&mut self, side: usize, event: Event, now: Instant) {
        let side = &mut self.sides[side];
        side.last_heard = now;
        match event {
            _ if side.phase == Phase::Ended => {}
            Event::Ended(ending) => side.end(ending),
            _ if side.phase == Phase::Killed => {}
            Event::Doing(step) => {
                side.doing = step;
                if matches!(side.phase, Phase::Opening | Phase::Running) {
                    side.deadline = Some(now + self.options.silence_limit());
                }
            }
            Event::Opened(contact) => {
                side.contact = Some(contact);
                side.enter(Phase::Idle, None);
            }
            Event::NotOffered => {
                self.is_offered = false;
                side.enter(Phase::Idle, None);
            }
            Event::Done(findings) => {
                side.account.findings = Some(findings);
                side.enter(Phase::Idle, None);
            }
            Event::Failed(why) => {
                side.fail(FailureKind::Error, &why);
                side.enter(Phase::Idle, None);
            }
            Event::Stopped => side.enter(Phase::Idle, None),
            Event::Surveyed(_) => {}
        }
        self.advance(now);
    }

    /// That side's agent is gone.
    pub fn lose(&mut self, side: usize, why: &str, now: Instant) {
        let side = &mut self.sides[side];
        if side.phase != Phase::Ended {
            side.fail(FailureKind::Lost, &format!("the rank was lost: {why}"));
            side.enter(Phase::Ended, None);
            self.advance(now);
        }
    }

    /// Kills a worker that is overdue. Gives the side whose agent has not even answered to that.
    pub fn handle_timeout(&mut self, now: Instant) -> Option<usize> {
        let is_overdue = |side: &Participant| side.deadline.is_some_and(|it| it <= now);
        let index = self.sides.iter().position(is_overdue)?;
        let side = &mut self.sides[index];
        if side.phase == Phase::Killed {
            return Some(index);
        }
        let silence = (now - side.last_heard).as_secs_f64();
        let what = format!("it hung, and was killed after {silence:.0} s of silence");
        side.fail(FailureKind::Hang, &what);
        self.kill(index, now);
        self.advance(now);
        None
    }

    fn has_failed(&self) -> bool {
        self.sides.iter().any(|side| side.account.failure.is_some())
    }

    fn advance(&mut self, now: Instant) {
        if self.has_failed() {
            let limit = self.options.rail_timeout.max(LEAST_TIME_TO_STOP);
            for side in 0..2 {
                if self.sides[side].phase == Phase::Running {
                    self.order(side, Order::Tell(Cue::Stop), Phase::Stopping, now + limit);
                }
            }
        }
        if self.sides.iter().any(Participant::is_busy) {
            return;
        }
        let deadline = now + self.options.silence_limit();
        let contacts = self.sides.each_mut().map(|side| side.contact.take());
        let is_sound = !self.has_failed();
        self.stage = match (self.stage, contacts) {
            (Stage::Opening, [Some(first), Some(second)]) if is_sound => {
                self.order(0, Order::Tell(Cue::Run(second)), Phase::Running, deadline);
                self.order(1, Order::Tell(Cue::Run(first)), Phase::Running, deadline);
                Stage::Running
            }
            (Stage::Running, _) if is_sound => {
                for side in 0..2 {
                    self.sides[side].last_heard = now;
                    self.order(side, Order::Tell(Cue::Close), Phase::Closing, deadline);
                }
                Stage::Ending
            }
            _ => {
                (0..2).for_each(|side| self.kill(side, now));
                Stage::Ending
            }
        };
    }

    fn kill(&mut self, side: usize, now: Instant) {
        if self.sides[side].phase != Phase::Ended {
            self.order(side, Order::Kill, Phase::Killed, now + TIME_TO_KILL);
        }
    }

    fn order(&mut self, side: usize, order: Order, phase: Phase, deadline: Instant) {
        self.orders.push((side, order));
        self.sides[side].enter(phase, Some(deadline));
    }

    pub fn into_outcome(self, now: Instant) -> Outcome {
        let mut sides = self.sides.map(|side| side.account);
        for account in &mut sides {
            if let Some(Findings::Stream(tally)) = account.findings
                && !tally.is_clean()
            {
                account.failure.get_or_insert(Failure {
                    kind: FailureKind::Error,
                    message: format!("received {tally}"),
                });
            }
        }
        Outcome {
            check: self.check,
            status: match sides.iter().any(|side| side.failure.is_some()) {
                true => Status::Failed,
                false if self.is_offered => Status::Passed,
                false => Status::NotOffered,
            },
            seconds: (now - self.began).as_secs_f64(),
            sides,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn running(now: Instant) -> Trial {
        let options = Options {
            largest: 8,
            messages: 1,
            seconds: SECOND,
            timeout: 60 * SECOND,
            rail_timeout: 10 * SECOND,
        };
        let mut trial = Trial::start(
            Check::Atomics,
            &[Subject::Plait, Subject::Plait],
            options,
            now,
        );
        for side in 0..2 {
            trial.hear(side, Event::Opened(Contact::default()), now);
        }
        trial.take_orders();
        trial
    }

    fn orders(trial: &mut Trial) -> String {
        format!("{:?}", trial.take_orders())
    }

    fn done() -> Event {
        Event::Done(Findings::Atomics(1))
    }

    #[test]
    fn neither_side_closes_until_both_are_done() {
        let now = Instant::now();
        let mut trial = running(now);
        trial.hear(0, done(), now);
        assert_eq!(orders(&mut trial), "[]");
        trial.hear(1, done(), now);
        assert_eq!(orders(&mut trial), "[(0, Tell(Close)), (1, Tell(Close))]");
    }

    #[test]
    fn a_close_that_crashes_or_hangs_fails_a_check_that_had_passed() {
        let now = Instant::now();
        let mut trial = running(now);
        (0..2).for_each(|side| trial.hear(side, done(), now));
        let crash = Ending {
            mishap: Some("killed".into()),
            output: "first\nlast\n".into(),
        };
        trial.hear(0, Event::Ended(crash), now);
        let later = trial.deadline().unwrap();
        trial.handle_timeout(later);
        trial.hear(1, Event::Ended(Ending::default()), later);
        assert!(trial.is_over());
        let outcome = trial.into_outcome(later);
        let [(0, crash), (1, hang)] = outcome.failures()[..] else {
            panic!("{:?}", outcome.sides);
        };
        assert!(crash.message.ends_with("killed; its last words: last"));
        assert_eq!(
            (outcome.status, hang.kind),
            (Status::Failed, FailureKind::Hang)
        );
    }

    #[test]
    fn an_agent_that_does_not_answer_a_kill_is_given_up() {
        let now = Instant::now();
        let mut trial = running(now);
        trial.hear(0, Event::Failed("no progress".into()), now);
        assert_eq!(orders(&mut trial), "[(1, Tell(Stop))]");
        assert_eq!(trial.handle_timeout(trial.deadline().unwrap()), None);
        let later = trial.deadline().unwrap();
        assert_eq!(trial.handle_timeout(later), Some(1));
        trial.lose(1, "silent", later);
        assert_eq!(orders(&mut trial), "[(1, Kill), (0, Kill)]");
    }
}

//! When a receiver asks its sender for a pipelined copy, and which bounce buffers may hold memory.
//!
//! A sender that computes, copies for itself or shares the receiver's core does not answer. Each
//! question that goes unanswered doubles what the receiver copies alone before it asks again.

use plait_engine::{MICROS, MILLIS, Nanos};

use super::ring::bounce::{Patience, SHORTEST_PIECE};

/// A sender that polls answers within a microsecond or two. Later it may have pages to fault in.
pub const PATIENCE: Patience = Patience {
    first: 4 * MICROS,
    later: 32 * MICROS,
};
/// What a receiver copies alone after a question in vain.
const SHORTEST_PAUSE: usize = 128 << 10;
/// A question in vain costs a hundredth of this. It is no round size, or each question could fall on
/// the start of a message, when a streaming sender is busy with its next one.
const LONGEST_PAUSE: usize = 1700 << 10;
/// The bounce buffers that an endpoint uses at a time, and how long one stays with an idle peer
/// while another peer could use it.
const MOST_BUFFERS: usize = 8;
const IDLE_TIME: Nanos = 100 * MILLIS;

/// What a receiver copies alone of that many bytes while its sender begins.
pub fn head_start(len: usize) -> usize {
    const HEAD: usize = 32 << 10;
    if len >= 4 * HEAD { HEAD } else { 0 }
}

/// Towards one peer, in bytes.
#[derive(Default)]
pub struct Backoff {
    pause: usize,
    left: usize,
}

impl Backoff {
    /// Whether to ask for that many bytes.
    pub fn allows(&self, len: usize) -> bool {
        self.left == 0 && len > SHORTEST_PIECE
    }

    pub fn on_answer(&mut self) {
        self.pause -= self.pause / 4;
    }

    /// A sender that has helped with that much first was only interrupted.
    pub fn on_silence_after(&mut self, helped: usize) {
        if helped >= SHORTEST_PAUSE {
            self.pause = 0;
        }
        self.pause = (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.left = self.pause;
    }

    /// How many of `len` bytes to copy alone. A short rest is not worth a question.
    pub fn take(&mut self, len: usize) -> usize {
        let alone = match self.left {
            left if left > 0 && left + SHORTEST_PAUSE < len => left,
            _ => len,
        };
        self.left = self.left.saturating_sub(alone);
        alone
    }
}

/// The sessions whose bounce buffers may hold memory, and when each was last used.
pub struct Users<S>(Vec<(S, Nanos)>);

#[derive(Debug, PartialEq, Eq)]
pub enum Admission<S> {
    Granted,
    /// That session's buffer is to be released.
    InPlaceOf(S),
    Refused,
}

impl<S: Copy + PartialEq> Users<S> {
    pub fn none() -> Self {
        Self(Vec::new())
    }

    pub fn admit(&mut self, session: S, now: Nanos) -> Admission<S> {
        if let Some(user) = self.0.iter_mut().find(|user| user.0 == session) {
            user.1 = now;
            return Admission::Granted;
        }
        if self.0.len() < MOST_BUFFERS {
            self.0.push((session, now));
            return Admission::Granted;
        }
        match self.0.iter_mut().min_by_key(|user| user.1) {
            Some(user) if now >= user.1 + IDLE_TIME => {
                Admission::InPlaceOf(std::mem::replace(user, (session, now)).0)
            }
            _ => Admission::Refused,
        }
    }

    pub fn remove(&mut self, session: S) {
        self.0.retain(|user| user.0 != session);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The questions that it takes to copy so many messages from a sender that never answers.
    fn questions(backoff: &mut Backoff, messages: usize, len: usize) -> usize {
        let mut questions = 0;
        for _ in 0..messages {
            let mut left = len;
            while left > 0 {
                if backoff.allows(left) {
                    questions += 1;
                    backoff.on_silence_after(0);
                }
                left -= backoff.take(left);
            }
        }
        questions
    }

    #[test]
    fn a_silent_sender_is_asked_ever_more_seldom_but_never_given_up() {
        for len in [32 << 10, 200_001, 2 << 20] {
            let (mut backoff, messages) = (Backoff::default(), 10 * LONGEST_PAUSE / len);
            assert!(questions(&mut backoff, messages, len) <= 14);
            assert!((8..=11).contains(&questions(&mut backoff, messages, len)));
        }
    }

    #[test]
    fn a_sender_that_is_busy_at_the_start_of_each_message_is_asked_in_the_middle() {
        for len in [1 << 20, 4 << 20, 16 << 20] {
            let mut backoff = Backoff::default();
            questions(&mut backoff, 100, len);
            let is_cut = |_| {
                if backoff.allows(len) {
                    backoff.on_silence_after(0);
                }
                backoff.take(len) < len
            };
            assert!((0..4).any(is_cut), "{len}");
        }
    }

    #[test]
    fn one_silence_of_a_helpful_sender_costs_only_the_shortest_pause() {
        let mut backoff = Backoff::default();
        questions(&mut backoff, 100, 4 << 20);
        (0..20).for_each(|_| backoff.on_answer());
        for helped in [0, SHORTEST_PAUSE, SHORTEST_PAUSE] {
            backoff.on_silence_after(helped);
            assert_eq!(backoff.take(4 << 20), SHORTEST_PAUSE);
            assert!(backoff.allows(4 << 20));
        }
    }

    #[test]
    fn only_so_many_buffers_are_in_use_and_an_idle_one_is_handed_on() {
        let (mut users, newcomer) = (Users::none(), MOST_BUFFERS);
        for number in 0..MOST_BUFFERS {
            assert_eq!(users.admit(number, 0), Admission::Granted);
        }
        assert_eq!(users.admit(newcomer, IDLE_TIME - 1), Admission::Refused);
        assert_eq!(users.admit(0, IDLE_TIME), Admission::Granted);
        let admission = users.admit(newcomer, IDLE_TIME);
        assert_eq!(admission, Admission::InPlaceOf(1));
        users.remove(2);
        assert_eq!(users.admit(1, IDLE_TIME), Admission::Granted);
    }
}

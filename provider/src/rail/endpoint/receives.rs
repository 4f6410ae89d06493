//! Which of an endpoint's receive buffers can take a packet.
//!
//! A provider gives a buffer to a peer at a packet's first byte, and does not say so. A peer that
//! stalls or dies in mid-packet keeps it. Such buffers are found out and replaced, so that no
//! number of them makes the endpoint deaf.

use std::collections::VecDeque;

use plait_engine::{MILLIS, Nanos};

/// How long an endpoint is silent before it is tested. That doubles while it stays so.
const FIRST_PAUSE: Nanos = 16 * MILLIS;
const LONGEST_PAUSE: Nanos = 256 * MILLIS;
/// How long a provider has to give back a buffer that is free.
const CANCEL_TIME: Nanos = MILLIS;

pub struct Receives {
    wanted: usize,
    most: usize,
    /// Posted, and not known to be taken. Providers fill them in this order.
    free: VecDeque<usize>,
    /// Each with the time from which a peer has had it.
    taken: Vec<(usize, Nanos)>,
    has_had_packet: bool,
    /// Until one has come back cancelled, a test would prove nothing.
    can_cancel: bool,
    /// The buffer that is being cancelled as a test.
    tested: Option<usize>,
    last_look: Nanos,
    pause: Nanos,
}

impl Receives {
    /// Keeps `wanted` buffers free, as long as no more than `most` are posted.
    pub fn new(wanted: usize, most: usize, now: Nanos) -> Self {
        Self {
            wanted,
            most,
            free: VecDeque::new(),
            taken: Vec::new(),
            has_had_packet: false,
            can_cancel: false,
            tested: None,
            last_look: now,
            pause: FIRST_PAUSE,
        }
    }

    #[inline]
    pub fn wants_another(&self) -> bool {
        self.free.len() < self.wanted && self.free.len() + self.taken.len() < self.most
    }

    #[inline]
    pub fn posted(&mut self, buffer: usize) {
        self.free.push_back(buffer);
    }

    /// A packet has come into the buffer, so those posted before it are taken.
    #[inline]
    pub fn filled(&mut self, buffer: usize) {
        self.has_had_packet = true;
        if self.free.front() == Some(&buffer) {
            self.free.pop_front();
        } else {
            self.mark_taken_through(buffer);
            self.returned(buffer, false);
        }
    }

    /// The provider has given the buffer back empty.
    pub fn returned(&mut self, buffer: usize, was_cancelled: bool) {
        self.can_cancel |= was_cancelled;
        self.free.retain(|&free| free != buffer);
        self.taken.retain(|taken| taken.0 != buffer);
        if self.tested.take_if(|tested| *tested == buffer).is_some() {
            self.pause = (2 * self.pause).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        }
    }

    /// Returns a buffer to cancel. Silence alone does not tell an idle endpoint from one whose buffers
    /// are all taken. But only a free one can be cancelled, and if the oldest is free, all are.
    pub fn test(&mut self, now: Nanos) -> Option<usize> {
        if now < self.next_test() {
            return None;
        }
        self.last_look = now;
        let tested = self.tested.take();
        if std::mem::take(&mut self.has_had_packet) || !self.can_cancel {
            self.pause = FIRST_PAUSE;
        } else if let Some(buffer) = tested {
            self.mark_taken_through(buffer);
            self.pause = CANCEL_TIME;
        } else {
            self.tested = self.free.front().copied();
        }
        self.tested
    }

    pub fn is_testing(&self) -> bool {
        self.tested.is_some() || self.pause < FIRST_PAUSE
    }

    /// How many buffers have been with peers from before that time.
    pub fn taken_before(&self, time: Nanos) -> usize {
        self.taken.iter().filter(|taken| taken.1 < time).count()
    }

    /// Whether all that may be posted have been with peers from before that time.
    pub fn is_spent_since(&self, time: Nanos) -> bool {
        self.taken_before(time) >= self.most
    }

    fn next_test(&self) -> Nanos {
        self.last_look + self.tested.map_or(self.pause, |_| CANCEL_TIME)
    }

    fn mark_taken_through(&mut self, buffer: usize) {
        if let Some(last) = self.free.iter().position(|&free| free == buffer) {
            let taken = self.free.drain(..=last);
            self.taken
                .extend(taken.map(|taken| (taken, self.last_look)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Posts what is wanted, numbered from `first`. Returns how many that was.
    fn top_up(receives: &mut Receives, first: usize) -> usize {
        let mut count = 0;
        while receives.wants_another() {
            receives.posted(first + count);
            count += 1;
        }
        count
    }

    fn four_of_at_most(most: usize) -> Receives {
        let mut receives = Receives::new(4, most, 0);
        receives.can_cancel = true;
        top_up(&mut receives, 0);
        receives
    }

    #[test]
    fn buffers_that_are_overtaken_are_replaced_until_they_come_back() {
        let mut receives = four_of_at_most(16);
        receives.filled(2);
        assert_eq!(top_up(&mut receives, 10), 3);
        assert_eq!(receives.taken_before(1), 2);
        receives.filled(0);
        receives.returned(1, false);
        assert_eq!(
            (top_up(&mut receives, 20), receives.taken_before(1)),
            (0, 0)
        );
    }

    #[test]
    fn an_idle_endpoint_gets_no_more_buffers() {
        let mut receives = four_of_at_most(16);
        let mut tests = 0;
        for now in (0..1000).map(|ms| ms * MILLIS) {
            if let Some(buffer) = receives.test(now) {
                receives.returned(buffer, true);
                tests += 1;
                assert_eq!(top_up(&mut receives, buffer), 1);
            }
        }
        assert!((4..10).contains(&tests), "{tests}");
        assert_eq!(receives.taken_before(Nanos::MAX), 0);
    }

    #[test]
    fn a_provider_that_never_cancels_is_not_tested() {
        let mut receives = Receives::new(4, 16, 0);
        top_up(&mut receives, 0);
        assert!((0..1000).all(|ms| receives.test(ms * MILLIS).is_none()));
    }

    #[test]
    fn an_endpoint_whose_buffers_are_all_taken_gets_more_up_to_its_cap() {
        let mut receives = four_of_at_most(10);
        let mut posted = 4;
        for now in (0..50).map(|ms| ms * MILLIS) {
            receives.test(now);
            posted += top_up(&mut receives, posted);
        }
        assert_eq!(posted, 10);
        assert!(receives.is_spent_since(50 * MILLIS));
    }
}

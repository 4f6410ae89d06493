//! Flow control for unexpected messages.
//!
//! Both ends count the cost of all messages ever sent. The receiver names a limit for that
//! count, which only grows, so a lost or late update does no harm.

use crate::limits::{HEADER_RESERVE, MAX_SHARE, MIN_SHARE, UNEXPECTED_BUDGET};

const FIRST_LIMIT: u64 = MIN_SHARE + HEADER_RESERVE;
/// Bytes of injected messages that a sender without credit takes on, each time that the
/// receiver says that it is waiting too. Slow, so that a flood stays small; not zero, so that
/// ranks that all send before they receive get through.
const TRICKLE: usize = 128 << 10;

/// The endpoint's budget for unexpected payload, as its links share it.
pub struct CreditPool {
    links: u64,
    share: u64,
    /// The application leaves its completions unread, so peers get no new credit.
    pub is_congested: bool,
}

impl Default for CreditPool {
    fn default() -> Self {
        Self {
            links: 0,
            share: MAX_SHARE,
            is_congested: false,
        }
    }
}

impl CreditPool {
    pub fn join(&mut self) {
        self.divide(self.links + 1);
    }

    pub fn leave(&mut self) {
        self.divide(self.links - 1);
    }

    fn divide(&mut self, links: u64) {
        self.links = links;
        self.share = (UNEXPECTED_BUDGET / links.max(1)).clamp(MIN_SHARE, MAX_SHARE);
    }
}

pub struct TxCredit {
    queued: u64,
    sent: u64,
    limit: u64,
    trickle: usize,
}

impl Default for TxCredit {
    fn default() -> Self {
        Self {
            queued: 0,
            sent: 0,
            limit: FIRST_LIMIT,
            trickle: 0,
        }
    }
}

impl TxCredit {
    /// Whether a message of that cost may bring its payload along.
    pub fn covers_payload(&self, cost: u64) -> bool {
        self.queued + cost + HEADER_RESERVE <= self.limit
    }

    /// Whether something that is queued has no credit.
    pub fn is_overdrawn(&self) -> bool {
        self.queued > self.limit
    }

    pub fn queue(&mut self, cost: u64) {
        self.queued += cost;
    }

    /// The cost that may leave now.
    pub fn available(&self) -> u64 {
        self.limit.saturating_sub(self.sent)
    }

    pub fn spend(&mut self, cost: u64) {
        self.sent += cost;
        debug_assert!(self.sent <= self.limit.min(self.queued));
    }

    /// True when that is more than before.
    pub fn raise(&mut self, limit: u64) -> bool {
        let is_higher = limit > self.limit;
        self.limit = self.limit.max(limit);
        is_higher
    }

    pub fn refill_trickle(&mut self) {
        self.trickle = TRICKLE;
    }

    pub fn take_trickle(&mut self, bytes: usize) -> bool {
        let left = self.trickle.checked_sub(bytes);
        self.trickle = left.unwrap_or(0);
        left.is_some()
    }
}

pub struct RxCredit {
    received: u64,
    consumed: u64,
    /// `consumed`, when the sender last asked for more.
    consumed_at_request: u64,
    limit: u64,
}

impl Default for RxCredit {
    fn default() -> Self {
        Self {
            received: 0,
            consumed: 0,
            consumed_at_request: 0,
            limit: FIRST_LIMIT,
        }
    }
}

impl RxCredit {
    pub fn covers(&self, cost: u64) -> bool {
        self.received + cost <= self.limit
    }

    /// False when the sender has gone past its limit.
    pub fn receive(&mut self, cost: u64) -> bool {
        self.received += cost;
        self.received <= self.limit
    }

    pub fn consume(&mut self, cost: u64) {
        self.consumed += cost;
    }

    /// Whether the sender would gain enough from an update to be worth a packet.
    pub fn update_is_due(&self, pool: &CreditPool) -> bool {
        !pool.is_congested
            && self.consumed + pool.share + HEADER_RESERVE >= self.limit + pool.share / 4
    }

    /// The limit to put into a packet.
    pub fn advertise(&mut self, pool: &CreditPool) -> u64 {
        if !pool.is_congested {
            self.limit = self.limit.max(self.consumed + pool.share + HEADER_RESERVE);
        }
        self.limit
    }

    /// Lets more headers in, because what the application waits for may be behind them. An
    /// application that is still taking this sender's messages is not stuck, and needs none.
    pub fn extend(&mut self) {
        let is_stuck =
            std::mem::replace(&mut self.consumed_at_request, self.consumed) == self.consumed;
        if is_stuck && self.limit.saturating_sub(self.received) < HEADER_RESERVE / 4 {
            self.limit = self.received + HEADER_RESERVE / 2;
        }
    }
}

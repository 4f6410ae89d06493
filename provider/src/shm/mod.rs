//! Links to peers on this node: a ring each way, and single or pipelined copies of large messages.
//!
//! The rings that this end reads are kept apart from the rest, so that a record can be lent to the
//! engine while it writes.

mod bootstrap;
mod pacing;
mod pipelining;
mod race;
mod reply_line;
mod ring;
mod rx;
mod single_copy;
mod tx;

pub use self::reply_line::ReplyLine;
pub use self::rx::RxRings;
pub use self::single_copy::Lender;
pub use self::tx::{HasRings, TxRings};

//! Puts together an eager message that comes through a ring in fragments.
//!
//! They go straight into a receive as soon as one matches, and until then into a copy. The message
//! becomes unexpected only when it is whole.

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::Violation;
use crate::connection::{Assembly, ShmLink};
use crate::ids::{PeerId, SessionId};
use crate::io::Io;
use crate::limits::{HEADER_COST, MAX_FRAGMENTED};
use crate::matching::{Destination, Message, ORPHANED};
use crate::shared::Env;
use crate::wire::fragment::Fragment;
use crate::wire::frame::Frame;

impl Engine {
    pub(super) fn on_fragment(&mut self, io: &mut impl Io, session: SessionId, record: &[u8]) {
        if self.enter_session(io, session).is_some()
            && let Err(violation) = self.take_fragment(io, session.peer, record)
        {
            self.fail_for_violation(io, session.peer, violation);
        }
    }

    fn take_fragment(
        &mut self,
        io: &mut impl Io,
        peer: PeerId,
        record: &[u8],
    ) -> Result<(), Violation> {
        let fragment = Fragment::decode(record).map_err(|_| "a malformed fragment")?;
        let (connection, mut env) = self.enter(io, peer);
        if let Fragment::Head(envelope, _) = fragment {
            // It counts as any message does: it has a cost, and declines a request to end the session.
            connection.on_frame(Frame::Eager(envelope), &[], &mut env)?;
        }
        let link = self.connections[peer].shm();
        let link = link.ok_or("a frame that its link does not carry")?;
        link.count_data(record.len(), &mut self.shared);
        let bytes = match (fragment, link.assembly.message) {
            (Fragment::Head(_, len), _) if len > MAX_FRAGMENTED => {
                return Err("a message too long for fragments");
            }
            (Fragment::Head(envelope, len), None) => {
                if !link.take_credit(len as u64) {
                    return Err("more messages than it had credit for");
                }
                self.shared.stats.shared_memory.messages_received += 1;
                link.assembly.begin(Message {
                    peer,
                    envelope,
                    len,
                    rts: None,
                });
                &[]
            }
            (Fragment::Piece(bytes), Some(_)) => bytes,
            _ => return Err("a fragment out of turn"),
        };
        let (message, is_last) = link.assembly.advance(bytes.len())?;
        let to = (!link.assembly.is_matched)
            .then(|| {
                self.matcher
                    .take_posted(&message, &mut self.shared.completions)
            })
            .flatten();
        let mut env = Env {
            io,
            shared: &mut self.shared,
            transfers: &mut self.transfers,
            interest: self.matcher.interest(),
        };
        if let Some(to) = to {
            begin_receive(link, &message, &to, &mut env);
        }
        if link.assembly.is_matched {
            store(&mut link.assembly, bytes, &mut env);
            return Ok(());
        }
        let copy = (link.assembly.copy).get_or_insert_with(|| env.shared.pool.take(message.len));
        copy.extend_from_slice(bytes);
        if let Some(whole) = link.assembly.copy.take_if(|_| is_last) {
            self.matcher.hold_copy(&message, whole);
        }
        Ok(())
    }
}

/// As a transfer, the receive ends in an error if the peer is lost before the last fragment.
fn begin_receive(link: &mut ShmLink, message: &Message, to: &Destination, env: &mut Env<impl Io>) {
    link.consume(HEADER_COST + message.len as u64, env.shared);
    link.need(env.shared);
    env.shared.stats.receives += 1;
    link.assembly.is_matched = true;
    // The sender has no operation that waits for a FIN.
    let _ = env.transfers.begin_rx(
        message.peer,
        ORPHANED,
        [&Buffer::single(0, message.len), &to.buffer],
        to.completion(message),
        &mut link.assembly.ranges,
        &mut env.shared.completions,
    );
    if let Some(copy) = link.assembly.copy.take() {
        store(&mut link.assembly, &copy, env);
        env.shared.pool.give(copy);
    }
}

/// What the receive has no room for is dropped.
fn store(assembly: &mut Assembly, mut bytes: &[u8], env: &mut Env<impl Io>) {
    while !bytes.is_empty()
        && let Some(range) = assembly.ranges.take(bytes.len())
    {
        let part;
        (part, bytes) = bytes.split_at(range.to.len);
        env.io
            .store(&Buffer::single(range.to.address, range.to.len), part);
        let _ = env.transfers.fill(range, &mut env.shared.completions);
    }
}

//! The short ways within a node: a lone eager message, and the buffers that a peer is pulling.

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::{Completion, Operation};
use crate::ids::SessionId;
use crate::io::Io;
use crate::matching::Message;
use crate::request::{Level, Send};
use crate::wire::frame::Frame;

impl Engine {
    /// Those bytes of the operation of that name, for as long as the session's peer may pull them.
    pub fn lent(&self, session: SessionId, op: u64, offset: usize, len: usize) -> Option<Buffer> {
        let connection = self.connections.get(session.peer)?;
        let op = self.transfers.find_tx(session.peer, op).ok();
        let op = op.filter(|_| connection.session() == Some(session))?;
        (self.transfers.source(op, offset, len)).filter(|bytes| !bytes.is_on_device())
    }

    /// Puts an eager message straight into its ring. False leaves all as it was.
    #[inline(always)]
    pub(super) fn send_on_node(&mut self, io: &mut impl Io, send: &Send) -> bool {
        let (connection, mut env) = self.enter(io, send.peer);
        let Some(link) = connection.open_shm() else {
            return false;
        };
        if send.level != Level::Copied || !link.send_eager(send, &mut env) {
            return false;
        }
        env.shared.stats.sends += 1;
        if let Some(context) = send.context {
            env.complete(Completion {
                len: send.buffer.len(),
                ..Completion::new(context, Operation::Send, send.envelope)
            });
        }
        self.flush(io);
        true
    }

    /// Takes a record that is one eager message. False leaves all as it was.
    #[inline(always)]
    pub(super) fn receive_on_node(
        &mut self,
        io: &mut impl Io,
        session: SessionId,
        record: &[u8],
    ) -> bool {
        let (mut rest, peer) = (record, session.peer);
        let Ok((Frame::Eager(envelope), payload)) = Frame::decode(&mut rest) else {
            return false;
        };
        let link = self.connections.get_mut(peer).and_then(|it| it.open_shm());
        let Some(link) = link.filter(|link| link.carries(session) && rest.is_empty()) else {
            return false;
        };
        let cost = Frame::Eager(envelope).cost(payload.len());
        if !link.take_credit(cost) {
            return false;
        }
        link.count_data(record.len(), &mut self.shared);
        self.shared.stats.shared_memory.messages_received += 1;
        let message = || Message {
            peer,
            envelope,
            len: payload.len(),
            rts: None,
        };
        let Some((to, context)) = self.matcher.take_oldest(&message()) else {
            self.match_in_full(io, &message(), payload);
            return true;
        };
        io.store(&Buffer::single(to.address, to.len), payload);
        link.consume(cost, &mut self.shared);
        self.shared.stats.receives += 1;
        self.split(io).1.complete(Completion {
            address: to.address,
            ..message().completion(context, Operation::Receive)
        });
        true
    }

    #[inline(never)]
    fn match_in_full(&mut self, io: &mut impl Io, message: &Message, payload: &[u8]) {
        self.on_message(io, message, payload);
    }
}

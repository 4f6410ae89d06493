//! Receives, peeks and cancellation, and the delivery of what the matcher has paired.
//!
//! A receive is in one place at a time: posted, in a transfer, or completed. So it completes once.

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::{Completion, Context, Fault, Operation, Refusal};
use crate::device::store;
use crate::io::Io;
use crate::limits::HEADER_COST;
use crate::matching::{Destination, MatchPattern, Message, UnexpectedMessage};
use crate::notice::FailedOp;
use crate::request::{Peek, Receive};
use crate::wire::frame::Envelope;

impl Engine {
    #[inline]
    pub fn receive(&mut self, io: &mut impl Io, receive: &Receive) -> Result<(), Refusal> {
        if let Some(message) = self
            .matcher
            .take_unexpected(receive.tagged, &receive.pattern)
        {
            self.receive_unexpected(io, message, receive.buffer, receive.context);
            return Ok(());
        }
        self.await_message(&receive.pattern, Operation::Receive)?;
        self.matcher.post(receive, self.shared.now);
        Ok(())
    }

    /// Posts the first extent of the buffer for untagged messages, until less than `least` is left.
    pub fn receive_many(
        &mut self,
        io: &mut impl Io,
        receive: &Receive,
        least: usize,
    ) -> Result<(), Refusal> {
        if let Some(peer) = receive.pattern.source {
            let awaited =
                self.connections[peer].await_message(FailedOp::receive(0), &mut self.shared);
            if self
                .matcher
                .find_unexpected(false, &receive.pattern)
                .is_none()
            {
                awaited?;
            }
        }
        let id = self.matcher.open_multi_receive(receive, least);
        while let Some((message, to)) =
            self.matcher
                .fill_multi_receive(id, receive, &mut self.shared.completions)
        {
            self.deliver_unexpected(io, message, &to);
        }
        Ok(())
    }

    /// The completion tells of the message, or has [`Fault::NoMessage`].
    pub fn peek(&mut self, io: &mut impl Io, peek: &Peek) -> Result<(), Refusal> {
        let Some(message) = self.matcher.find_unexpected(true, &peek.pattern) else {
            self.await_message(&peek.pattern, Operation::Peek)?;
            self.matcher.note_miss(&peek.pattern, self.shared.now);
            let envelope = Envelope {
                tagged: true,
                tag: peek.pattern.tag,
                data: None,
            };
            let miss =
                Completion::new(peek.context, Operation::Peek, envelope).failed(Fault::NoMessage);
            self.shared.completions.push_back(miss);
            return Ok(());
        };
        if (peek.discards || peek.claims)
            && let Some(taken) = self.matcher.take_unexpected(true, &peek.pattern)
        {
            let unwanted = if peek.discards {
                Some(taken)
            } else {
                self.matcher.claim(peek.context.token, taken)
            };
            unwanted
                .into_iter()
                .for_each(|unwanted| self.discard(io, unwanted));
        }
        self.shared
            .completions
            .push_back(message.completion(peek.context, Operation::Peek));
        Ok(())
    }

    /// Receives the message that was claimed under that context, or discards it.
    pub fn receive_claimed(
        &mut self,
        io: &mut impl Io,
        context: Context,
        buffer: Option<&Buffer>,
    ) -> Result<(), Refusal> {
        let claimed = self
            .matcher
            .take_claimed(context.token)
            .ok_or(Refusal::NotClaimed)?;
        match buffer {
            Some(buffer) => self.receive_unexpected(io, claimed, buffer, context),
            None => {
                self.shared
                    .completions
                    .push_back(claimed.message().completion(context, Operation::Peek));
                self.discard(io, claimed);
                self.flush_unless_holding(io);
            }
        }
        Ok(())
    }

    /// Cancels one posted receive. False when none has that context; a matched one goes on.
    pub fn cancel(&mut self, token: u64) -> bool {
        self.matcher.cancel(token, &mut self.shared.completions)
    }

    #[inline]
    pub(super) fn on_message(&mut self, io: &mut impl Io, message: &Message, payload: &[u8]) {
        match self
            .matcher
            .take_posted(message, &mut self.shared.completions)
        {
            Some(to) => self.deliver(io, message, payload, &to),
            None => self.matcher.hold(message, payload, &mut self.shared.pool),
        }
    }

    #[inline]
    fn await_message(
        &mut self,
        pattern: &MatchPattern,
        operation: Operation,
    ) -> Result<(), Refusal> {
        let Some(peer) = pattern.source else {
            self.await_any_source();
            return Ok(());
        };
        self.connections[peer].await_message(
            FailedOp {
                operation,
                tag: pattern.tag,
            },
            &mut self.shared,
        )
    }

    #[inline]
    fn receive_unexpected(
        &mut self,
        io: &mut impl Io,
        message: UnexpectedMessage,
        buffer: &Buffer,
        context: Context,
    ) {
        self.deliver_unexpected(
            io,
            message,
            &Destination {
                buffer: *buffer,
                context,
                multi_receive: None,
            },
        );
        self.flush_unless_holding(io);
    }

    #[inline]
    fn deliver_unexpected(
        &mut self,
        io: &mut impl Io,
        message: UnexpectedMessage,
        to: &Destination,
    ) {
        self.deliver(io, &message.message(), message.payload(), to);
        self.matcher.recycle(message, &mut self.shared.pool);
    }

    #[inline(always)]
    fn deliver(&mut self, io: &mut impl Io, message: &Message, payload: &[u8], to: &Destination) {
        let (connection, mut env) = self.enter(io, message.peer);
        connection.consume(HEADER_COST + payload.len() as u64, env.shared);
        env.shared.stats.receives += 1;
        let mut completion = to.completion(message);
        match message.rts {
            Some(source) => {
                connection.accept_rts(source, payload, &to.buffer, completion, &mut env)
            }
            None => {
                completion.note_store(store(env.io, &to.buffer, payload));
                env.complete(completion);
            }
        }
    }

    fn discard(&mut self, io: &mut impl Io, unwanted: UnexpectedMessage) {
        let message = unwanted.message();
        let (connection, mut env) = self.enter(io, message.peer);
        connection.consume(unwanted.cost(), env.shared);
        if let Some(source) = message.rts {
            connection.decline_rts(source, &mut env);
        }
        self.matcher.recycle(unwanted, &mut self.shared.pool);
    }

    #[inline]
    fn flush_unless_holding(&mut self, io: &mut impl Io) {
        if !self.is_flushed() && !self.batch.is_held {
            self.tick(io);
            self.flush(io);
        }
    }
}

//! What arrives from a peer: which session it belongs to, and what of it goes up to the engine.
//!
//! Each end numbers its sessions, and a hello carries both numbers. So a packet of an earlier session
//! is never taken for new, and a hello with a later number shows that the peer has begun anew.

use super::lane::Lane;
use super::link::Link;
use super::{Connection, State, frames};
use crate::completion::Violation;
use crate::ids::{Epoch, RailId};
use crate::io::Io;
use crate::matching::Message;
use crate::shared::Env;
use crate::wire::Malformed;
use crate::wire::frame::Frame;
use crate::wire::hello::Hello;
use crate::wire::packet::{Header, Packet};

/// What a packet or a record holds for the engine.
pub enum Inbound<'a> {
    Nothing,
    /// Frames whose turn has come.
    Frames(Lane, &'a [u8]),
    Goodbye,
    /// For [`Connection::on_release`] and [`Connection::on_released`].
    Release(&'a Header),
    Released,
}

/// What to do with a hello.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Welcome {
    /// It belongs to the session, or begins one.
    Accept,
    /// The peer has ended the session, and this begins its next.
    Restart,
    /// It belongs to a session that this end has ended in good order.
    Over,
    Ignore,
}

impl Welcome {
    /// For a peer with which there is no session. `last_epoch` is that of its last.
    pub fn without_session(hello: &Hello, last_epoch: Epoch) -> Self {
        match hello.peer_epoch {
            Epoch::NONE if hello.epoch.is_after(last_epoch) => Self::Accept,
            Epoch::NONE => Self::Ignore,
            _ => Self::Over,
        }
    }
}

impl Connection {
    pub fn welcome(&self, hello: &Hello) -> Welcome {
        let session = match &self.state {
            State::Idle(_) => return Welcome::without_session(hello, self.last_epoch),
            State::Failed(failure)
                if failure.had_answered && hello.epoch.is_after(self.last_epoch) =>
            {
                return Welcome::Restart;
            }
            State::Failed(_) => return Welcome::Ignore,
            State::Connecting(link) | State::Open(link) | State::Closing(link) => link.session(),
        };
        let knows_this = hello.peer_epoch == session.id.epoch;
        match session.peer_epoch() {
            Epoch::NONE if knows_this => Welcome::Accept,
            Epoch::NONE => Welcome::without_session(hello, self.last_epoch),
            epoch if hello.epoch.is_after(epoch) => Welcome::Restart,
            epoch if hello.epoch == epoch && (knows_this || hello.peer_epoch == Epoch::NONE) => {
                Welcome::Accept
            }
            _ => Welcome::Ignore,
        }
    }

    /// A welcome hello has come on a rail. Such a peer has found no shared memory, whatever this end found.
    pub fn on_rail_hello(&mut self, hello: Hello, env: &mut Env<impl Io>) {
        match self.activate(env.shared) {
            Ok(Link::Net(_)) => {}
            Ok(link) if !link.is_chosen() => {
                link.session_mut().liveness.last_needed = env.shared.now;
                env.shared.credit.join();
                self.turn_to_rails(env.shared);
            }
            Ok(link) if link.session().greeting.is_none() => {
                env.io.close_ring(link.session().id);
                self.turn_to_rails(env.shared);
            }
            Ok(_) | Err(_) => return,
        }
        if let Some(link) = self.net() {
            link.on_hello(hello, env);
        }
        self.open_if_greeted();
    }

    /// A welcome hello has come as the first record of a ring. False when the ring is of no use.
    pub fn on_ring_hello(&mut self, hello: &Hello, env: &mut Env<impl Io>) -> bool {
        let Ok(Link::Shm(link)) = self.activate(env.shared) else {
            return false;
        };
        link.session.greet(hello, env.shared.now);
        self.connect(env);
        true
    }

    #[inline]
    pub fn on_packet<'a>(
        &mut self,
        rail: RailId,
        packet: &Packet<'a>,
        len: usize,
        env: &mut Env<impl Io>,
    ) -> Result<Inbound<'a>, Malformed> {
        let (State::Open(Link::Net(link)) | State::Closing(Link::Net(link))) = &mut self.state
        else {
            return Ok(Inbound::Nothing);
        };
        // A hello has been checked against its own epochs.
        if !packet.has_hello()
            && packet.header.session.get() != link.session.mark_of_peer(env.shared)
        {
            return Err(Malformed::STRANGE);
        }
        link.on_packet(rail, packet, len, env)
    }

    #[inline]
    pub fn on_record<'a>(
        &mut self,
        record: &'a [u8],
        env: &mut Env<impl Io>,
    ) -> Result<Inbound<'a>, Malformed> {
        let Some(link) = self.link_mut() else {
            return Ok(Inbound::Nothing);
        };
        link.session_mut().liveness.was_heard = true;
        match link {
            Link::Shm(link) => link.on_record(record, env),
            Link::Net(_) => Ok(Inbound::Nothing),
        }
    }

    /// Carries out a frame whose turn has come, or hands it up if it is a message.
    #[inline(always)]
    pub fn on_frame(
        &mut self,
        frame: Frame,
        payload: &[u8],
        env: &mut Env<impl Io>,
    ) -> Result<Option<Message>, Violation> {
        let peer = self.id;
        if matches!(self.state, State::Closing(_)) {
            self.stay_open();
        }
        let Some(link) = self.link_mut() else {
            return Ok(None);
        };
        if !link
            .session_mut()
            .rx_credit
            .receive(frame.cost(payload.len()))
        {
            return Err("more messages than it had credit for");
        }
        match frame {
            Frame::Eager(envelope) => Ok(Some(Message {
                peer,
                envelope,
                len: payload.len(),
                rts: None,
            })),
            _ => frames::carry_out(link, frame, payload, env),
        }
    }
}

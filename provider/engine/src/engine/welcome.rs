//! Hellos: who has sent one, and whether it begins a session, belongs to one, or comes too late.

use zerocopy::{FromZeros, IntoBytes};

use super::Engine;
use crate::buffer::Buffer;
use crate::completion::Cause;
use crate::connection::Welcome;
use crate::ids::{PathToken, PeerId, RailId};
use crate::io::Io;
use crate::shared::Env;
use crate::tuning::MOST_LEFT_OVER;
use crate::wire::hello::Hello;
use crate::wire::packet::{Header, Kind, Packet, session};
use crate::wire::{MAGIC, Malformed, VERSION};

impl Engine {
    /// The hello in a packet and its sender, if its session is the current one. `rail` is `None` for a ring.
    pub(super) fn welcome(
        &mut self,
        io: &mut impl Io,
        packet: &Packet,
        rail: Option<RailId>,
    ) -> Result<Option<(PeerId, Hello)>, Malformed> {
        let hello = Hello::decode(packet.body)?;
        let sender = hello.address.incarnation;
        if packet.header.session.get()
            != session(
                (sender, hello.epoch),
                (self.shared.me.incarnation, hello.peer_epoch),
            )
        {
            return Err(Malformed::STRANGE);
        }
        let known = self.connections.find(sender);
        let mut welcome = match known {
            Some(peer) => self.connections[peer].welcome(&hello),
            None => Welcome::without_session(&hello, self.connections.last_epoch(sender)),
        };
        if let (Welcome::Restart, Some(peer)) = (welcome, known) {
            welcome = self.restart(io, peer, &hello);
        }
        match (welcome, rail) {
            (Welcome::Accept, _)
                if known.is_none() && !self.connections.has_room_for_strangers() =>
            {
                return Err(Malformed::Invalid("a sender for which there is no room"));
            }
            (Welcome::Accept, _) => {
                return Ok(Some((self.connections.find_or_add(&hello.address), hello)));
            }
            (Welcome::Over, Some(rail)) => self.confirm_end(io, rail, packet.header.rail, &hello),
            _ => {}
        }
        Ok(None)
    }

    /// Returns what to do with the hello afterwards.
    fn restart(&mut self, io: &mut impl Io, peer: PeerId, hello: &Hello) -> Welcome {
        if self.matcher.interest().unexpected_messages(peer) > MOST_LEFT_OVER {
            tracing::warn!(
                "{} cannot meet {} again before its earlier messages are received",
                self.shared.me,
                hello.address
            );
            return Welcome::Ignore;
        }
        let (connection, mut env) = self.enter(io, peer);
        match connection.is_closing() {
            // Its answer was lost, or is slower.
            true => connection.on_released(&mut env),
            false => self.fail_peer(io, peer, Cause::Reset),
        }
        self.connections[peer].restart(&hello.address, &mut self.shared);
        self.connections[peer].welcome(hello)
    }

    /// Tells a peer that has missed it that its session is over here. That needs no state.
    fn confirm_end(&mut self, io: &mut impl Io, rail: RailId, peer_rail: u8, hello: &Hello) {
        let (_, mut env) = self.split(io);
        let to = hello
            .rails
            .get(usize::from(peer_rail))
            .filter(|_| env.shared.network.budget.has_room(env.shared.now));
        let Some(route) = to.and_then(|to| env.route(rail, &to.current).ok()) else {
            return;
        };
        let Env { io, shared, .. } = env;
        let header = Header {
            magic: MAGIC,
            version: VERSION,
            kind: Kind::Released as u8,
            rail: rail.0,
            slot: hello.slot.into(),
            session: session(
                (shared.me.incarnation, hello.peer_epoch),
                (hello.address.incarnation, hello.epoch),
            )
            .into(),
            ..Header::new_zeroed()
        };
        let _ = io.send_packet(
            route,
            PathToken::NONE,
            header.as_bytes(),
            &[],
            &Buffer::EMPTY,
        );
        io.release_route(route);
        shared.count_probe();
    }
}

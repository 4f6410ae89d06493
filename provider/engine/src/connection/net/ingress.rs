//! Packets that arrive on rails: what they show of the paths, and whose frames' turn has come.

use super::NetLink;
use super::path::health::Need;
use crate::connection::Inbound;
use crate::connection::lane::{Arrival, Lane};
use crate::ids::{Nanos, RailId, Seq};
use crate::io::Io;
use crate::shared::{Env, Shared};
use crate::timer::Timer;
use crate::tuning::CHUNK_PATIENCE;
use crate::wire::Malformed;
use crate::wire::frame::Frame;
use crate::wire::packet::{Flags, Header, Kind, Packet};

impl NetLink {
    /// `len` is that of the whole packet.
    #[inline]
    pub(in crate::connection) fn on_packet<'a>(
        &mut self,
        rail: RailId,
        packet: &Packet<'a>,
        len: usize,
        env: &mut Env<impl Io>,
    ) -> Result<Inbound<'a>, Malformed> {
        let (header, now) = (packet.header, env.shared.now);
        // Its sender may have forgotten the session, and so has nothing to say of paths or lanes.
        if packet.kind == Kind::Released {
            return Ok(Inbound::Released);
        }
        let index = self.paths.find_or_add(rail, RailId(header.rail), now);
        let index = index.ok_or(Malformed::Invalid("an unknown rail"))?;
        self.note_arrival(index, header, len, env.shared);
        self.take_feedback(packet, index, env.shared);
        self.session.take_header(packet.kind, header, env);
        match packet.kind {
            Kind::Data => return Ok(self.on_frames(index, Lane::Data, packet, env.shared)),
            Kind::Control => return Ok(self.on_frames(index, Lane::Control, packet, env.shared)),
            Kind::Bye => {
                self.paths[index].has_brought_bye = true;
                return Ok(Inbound::Goodbye);
            }
            Kind::Release => return Ok(Inbound::Release(header)),
            Kind::Ping => self.on_ping(index, packet, env),
            Kind::Pong => self.on_pong(index, header.seq.get().min(now), env),
            Kind::Ack | Kind::Released => {}
        }
        Ok(Inbound::Nothing)
    }

    #[inline(always)]
    pub(super) fn note_arrival(
        &mut self,
        index: usize,
        header: &Header,
        len: usize,
        shared: &mut Shared,
    ) {
        let path = &mut self.paths[index];
        path.packet_arrived(header.stamp.get(), len, shared.now);
        shared.stats.rails[path.local.index()].bytes_received += len as u64;
        shared.network[path.local].heard(self.session.id.peer, shared.now);
        self.presence.note_sign();
    }

    /// So many bytes of that lane's frames have come.
    #[inline(always)]
    pub(super) fn owe_ack(&mut self, lane: Lane, len: usize, is_urgent: bool, shared: &mut Shared) {
        let lag = match self.paths.has_choice() {
            true => 0,
            false => (2 * shared.network.lag.settled_mean()).min(self.rtt.earliest_timeout() / 2),
        };
        let (session, now) = (&mut self.session, shared.now);
        session.liveness.carry(lane, now);
        session.acks.owe(len, is_urgent, lag, now);
        match session.acks.due {
            due if due <= now => shared.ready.push(session.id.peer),
            due => session.set_timer(Timer::Ack, due, shared),
        }
    }

    #[inline(always)]
    pub fn has_credit(&self, cost: u64) -> bool {
        self.session.rx_credit.covers(cost)
    }

    /// A message that [`Self::has_credit`] has gone straight into a receive.
    #[inline(always)]
    pub fn pass_credit(&mut self, cost: u64, shared: &mut Shared) {
        self.session.rx_credit.receive(cost);
        self.session.consume(cost, shared);
    }

    /// The frames of an early packet whose turn has come. They go back to the pool.
    #[inline]
    pub fn unpark(&mut self, lane: Lane, shared: &mut Shared) -> Option<Vec<u8>> {
        let parked = self.session.inboxes[lane as usize].unpark()?;
        if !parked.body.is_empty() {
            let longest = &mut shared.stats.longest_reorder_wait;
            *longest = (*longest).max(shared.now - parked.since);
        }
        Some(parked.body)
    }

    #[inline]
    fn on_frames<'a>(
        &mut self,
        index: usize,
        lane: Lane,
        packet: &Packet<'a>,
        shared: &mut Shared,
    ) -> Inbound<'a> {
        let (seq, body, now) = (Seq(packet.header.seq.get()), packet.body, shared.now);
        self.paths.last_used = Some(index);
        if let Some(answered_at) = self.answered_at.take() {
            shared.network.rtt.seed(now - answered_at);
        }
        self.owe_ack(
            lane,
            body.len(),
            packet.header.flags.contains(Flags::ACK_NOW),
            shared,
        );
        let inbox = &mut self.session.inboxes[lane as usize];
        match inbox.classify(seq, body.len()) {
            _ if body.is_empty() => return Inbound::Nothing,
            Arrival::Repeat | Arrival::OutOfWindow => return Inbound::Nothing,
            Arrival::Next => inbox.advance(body.len()),
            Arrival::Early
                if lane == Lane::Data
                    && !shared.settings.is_ordered
                    && !frames_of(body).any(|frame| frame.is_segment()) =>
            {
                inbox.park(seq, body.len(), Vec::new(), now)
            }
            Arrival::Early => {
                inbox.park(seq, body.len(), shared.pool.copy(body), now);
                let (stats, messages) = (&mut shared.stats, count_messages(body));
                stats.reordered += messages;
                stats.rails[self.paths[index].local.index()].messages_received += messages;
                stats.deepest_reorder_bytes =
                    stats.deepest_reorder_bytes.max(inbox.parked_bytes() as u64);
                return Inbound::Nothing;
            }
        }
        Inbound::Frames(lane, body)
    }

    fn on_ping(&mut self, index: usize, packet: &Packet, env: &mut Env<impl Io>) {
        let (timeout, leads, now) = (
            self.answer_timeout(env.shared),
            self.paths.leads,
            env.shared.now,
        );
        let path = &mut self.paths[index];
        path.pong_owed = Some((packet.header.seq.get(), packet.has_hello()));
        if !leads {
            path.health.defer_trial(timeout, now);
        }
        // The peer may send at once, so this end takes a new path on trust as well.
        if !path.health.has_worked() && path.health.answer(now, now, Need::Dire) {
            self.path_came_up(index, env.shared);
        }
        env.shared.ready.push(self.session.id.peer);
        self.excuse_held_chunks(env);
        if packet.header.flags.contains(Flags::LOSSY) {
            self.shed(index, env);
        }
        if packet.header.flags.contains(Flags::ALARM) {
            self.on_alarm(env);
        }
        if packet.header.flags.contains(Flags::NEEDY) && !self.paths.any_is_up() {
            self.session.liveness.was_called(now);
            self.watch_paths_by(now, env.shared);
        }
    }

    fn on_pong(&mut self, index: usize, ping_left: Nanos, env: &mut Env<impl Io>) {
        // It answers no ping, and only brings a hello.
        if ping_left == 0 {
            return;
        }
        let now = env.shared.now;
        self.session.liveness.reached(now);
        self.has_ponged = true;
        let need = self.paths.need(now);
        for (other, path) in self.paths.iter_mut().enumerate() {
            if let Some(since) = path
                .silent_since()
                .filter(|_| other != index && path.health.is_up())
            {
                path.health.corroborate(since, ping_left, now);
            }
        }
        let path = &mut self.paths[index];
        let patience = CHUNK_PATIENCE + 8 * path.expected_silence();
        if path.pong_passes_chunk(ping_left, now) > patience {
            self.fail_path(index, None, env);
        } else if path.health.answer(ping_left, now, need) {
            self.path_came_up(index, env.shared);
        }
        self.watch_paths_by(now, env.shared);
    }

    fn path_came_up(&mut self, index: usize, shared: &mut Shared) {
        let path = &mut self.paths[index];
        path.write_off();
        if let Some(speed) = shared.network[path.local].speed {
            path.seed(speed);
        }
        tracing::info!(
            "{} reaches {} on {}",
            shared.me,
            self.session.address,
            shared.network[path.local].name
        );
        self.paths.reorder();
        self.has_pinged = true;
        self.rtt_probes.restart(shared.now);
        shared.ready.push(self.session.id.peer);
    }
}

fn frames_of(mut body: &[u8]) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || Some(Frame::decode(&mut body).ok()?.0))
}

fn count_messages(body: &[u8]) -> u64 {
    frames_of(body).filter_map(|frame| frame.envelope()).count() as u64
}

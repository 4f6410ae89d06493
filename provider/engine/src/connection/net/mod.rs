//! A link over rails: a session's lanes on paths that lose, delay and repeat.
//!
//! Its files are layers, and each calls only those before it: `feedback` keeps the paths' accounts,
//! `reach` opens paths, `failover` takes them out, `emit` sends one packet, `ping` one question; on
//! those stand `transmit`, `segments`, `chunks`, `staging` and `reads` for the traffic, `doubt` and
//! `probing` for the faults, and `ingress` and `lone` for what arrives.

mod census;
mod chunks;
mod doubt;
mod emit;
mod failover;
mod fast_path;
mod feedback;
mod handshake;
mod ingress;
mod lone;
mod loss;
mod path;
mod ping;
mod presence;
mod probing;
mod reach;
mod reads;
mod report;
mod rtt_probes;
mod segments;
mod staging;
mod standby;
mod transmit;
mod view;

pub use self::fast_path::Fast;
use self::fast_path::{BatchPart, CachedPath};
use self::loss::LossDetector;
use self::path::{Direction, Path, Paths, Reach};
pub use self::ping::Goodbyes;
pub use self::presence::Finding;
use self::presence::Presence;
use self::reads::NicReads;
use self::rtt_probes::RttProbes;
use super::lane::Lane;
use super::session::Session;
use crate::budget::Urgency;
use crate::completion::Cause;
use crate::ids::{NEVER, Nanos, PathToken, RailId};
use crate::io::{Io, Rails};
use crate::rtt::PeerRtt;
use crate::shared::{Env, Shared};
use crate::timer::Timer;
use crate::tuning::BUSY_RAIL_FACTOR;
use crate::wire::hello::RailEntry;

pub struct NetLink {
    pub(super) session: Session,
    paths: Paths,
    rtt: PeerRtt,
    cached_path: Option<CachedPath>,
    deferred: Option<feedback::Deferred>,
    batch: BatchPart,
    /// Pieces placed so far, in each direction.
    placed: [u64; 2],
    rtt_probes: RttProbes,
    losses: [LossDetector; 2],
    presence: Presence,
    reads: Option<Box<NicReads>>,
    staging: staging::Staging,
    /// Whether this end is past its first hello, and its first answer to one. Those are no probes.
    has_pinged: bool,
    has_ponged: bool,
    /// When that answer left, until frames have followed it.
    answered_at: Option<Nanos>,
}

impl NetLink {
    pub(super) fn new(mut session: Session, shared: &mut Shared) -> Self {
        let (me, peer) = (&shared.me, &session.address);
        let mut paths = Paths::default();
        paths.endpoint_demand = shared.network.demand;
        paths.leads = (me.number, me.incarnation) < (peer.number, peer.incarnation);
        paths.remote_rails = peer
            .contacts
            .iter()
            .map(|contact| RailEntry::fresh(contact.clone(), true))
            .collect();
        session.liveness.was_heard = false;
        let mut link = Self {
            session,
            paths,
            rtt: PeerRtt::default(),
            cached_path: None,
            deferred: None,
            batch: BatchPart::default(),
            placed: [0; 2],
            rtt_probes: RttProbes::default(),
            losses: Default::default(),
            presence: Presence::default(),
            reads: None,
            staging: Default::default(),
            has_pinged: false,
            has_ponged: false,
            answered_at: None,
        };
        link.plan_paths(false, shared);
        link
    }

    pub(super) fn has_called(&self) -> bool {
        self.has_pinged
    }

    pub(super) fn has_path_up(&self) -> bool {
        self.paths.any_is_up()
    }

    pub(super) fn release_routes(&mut self, rails: &mut impl Rails) {
        let routes = self.paths.iter_mut().filter_map(|path| path.route.take());
        routes.for_each(|route| rails.release_route(route));
    }

    /// Does what is due for the paths. Returns when to look again.
    pub(super) fn watch(
        &mut self,
        wants_sign: bool,
        env: &mut Env<impl Io>,
    ) -> Result<Nanos, Cause> {
        let now = env.shared.now;
        if !self.session.liveness.is_in_care(now) {
            return Ok(NEVER);
        }
        let mut next = self.watch_read(env);
        next = next.min(self.settle_doubts(wants_sign, env));
        // Spares may be added on the way.
        let mut index = 0;
        while index < self.paths.len() {
            next = next
                .min(self.ping_if_out(index, env))
                .min(self.test_wire(index, env));
            index += 1;
        }
        if self.is_refused(env.shared) {
            return Err(Cause::Refused);
        }
        next = next.min(self.watch_reach(env.shared));
        self.paths.refresh_speeds(now);
        self.measure_latencies(env);
        Ok(Lane::BOTH
            .into_iter()
            .fold(next, |next, lane| next.min(self.replay_losses(lane, env))))
    }

    /// It rides on the timers that traffic brings about, and sets none.
    fn measure_latencies(&mut self, env: &mut Env<impl Io>) {
        let packets = self.placed[Direction::Out as usize];
        let is_due = self.paths.reach == Reach::All
            && self.paths.order().len() > 1
            && self.rtt_probes.is_due(packets, env.shared.now)
            && self.session.liveness.unreached_since().is_none();
        if is_due && env.shared.may_probe(self.session.id.peer, Urgency::Routine) {
            self.rtt_probes.were_sent(packets, env.shared.now);
            self.ping_all(env);
        }
    }

    fn token(&self, path: usize) -> PathToken {
        PathToken {
            session: self.session.id,
            path,
        }
    }

    /// The path, and the local rail that it runs on.
    fn carrier(&self, index: usize) -> (PathToken, RailId) {
        (self.token(index), self.paths[index].local)
    }

    #[inline]
    fn watch_paths_by(&mut self, time: Nanos, shared: &mut Shared) {
        self.session.set_timer(Timer::Paths, time, shared);
    }

    fn answer_timeout(&self, shared: &Shared) -> Nanos {
        self.rtt.timeout_among(&shared.network.rtt)
    }

    /// For a path that has been silent since then.
    fn path_timeout(&self, path: &Path, since: Nanos, shared: &Shared) -> Nanos {
        let timeout = self.answer_timeout(shared);
        match shared.network[path.local].has_carried_others(self.session.id.peer, since) {
            true => BUSY_RAIL_FACTOR * timeout.max(shared.network.rtt.timeout()),
            false => timeout,
        }
        .min(shared.settings.keepalive)
    }
}

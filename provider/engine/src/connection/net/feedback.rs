//! The peer's acknowledgements, its reports on the paths, and the times that those show.
//!
//! In a talk of small packets each brings a report on the last. That one is put aside until the
//! answer has left, so that the application does not wait for the bookkeeping.

use super::NetLink;
use super::path::Progress;
use crate::connection::lane::Outbox;
use crate::ids::{Nanos, RailId, Seq};
use crate::shared::Shared;
use crate::tuning::{LONGEST_LAG, NEGLIGIBLE_BACKLOG};
use crate::wire::packet::{Kind, Packet, Report};

/// A report on a sound path, with the acknowledgements beside it and the time at which they came.
#[derive(Clone, Copy)]
pub struct Deferred {
    report: Report,
    path: usize,
    acks: [Seq; 2],
    arrived: Nanos,
}

impl NetLink {
    /// `carrier` is the path that has brought the packet.
    #[inline(always)]
    pub(super) fn take_feedback(&mut self, packet: &Packet, carrier: usize, shared: &mut Shared) {
        self.take_deferred(shared);
        let acks = packet.header.acks();
        let has_progress = match *packet.reports {
            // Frames are always answered, if only by an acknowledgement.
            [report]
                if matches!(packet.kind, Kind::Data | Kind::Control)
                    && self.may_defer(&report, carrier) =>
            {
                self.session.take_acks(acks, shared);
                self.defer(report, carrier, acks, shared.now);
                true
            }
            _ => self.take_now(acks, packet.reports, carrier, shared),
        };
        if has_progress {
            self.session.liveness.reached(shared.now);
        }
    }

    #[inline(always)]
    pub(super) fn defer(&mut self, report: Report, path: usize, acks: [Seq; 2], arrived: Nanos) {
        self.deferred = Some(Deferred {
            report,
            path,
            acks,
            arrived,
        });
    }

    /// Must come before a path's account is changed or the peer's silence judged. It also comes before
    /// a frame is queued, which would keep the last one's block from being freed.
    #[inline(always)]
    pub(in crate::connection) fn take_deferred(&mut self, shared: &mut Shared) {
        if self.deferred.is_some() {
            self.catch_up(shared);
        }
    }

    #[inline(never)]
    fn catch_up(&mut self, shared: &mut Shared) {
        if let Some(it) = self.deferred.take() {
            self.session.take_acks(it.acks, shared);
            self.take_report(&it.report, (it.path, it.path), it.arrived, shared);
        }
    }

    /// Whether it only clears its own path of a backlog that no choice depends on.
    #[inline(always)]
    pub(super) fn may_defer(&self, report: &Report, carrier: usize) -> bool {
        let path = &self.paths[carrier];
        (report.your_rail, report.my_rail) == (path.local.0, path.remote.0)
            && report.stamp.get() == path.out.stamp
            && (1..=path.unreported.max(NEGLIGIBLE_BACKLOG))
                .contains(&path.packet_bytes_in_flight())
            && path.health.is_up()
            && self.session.liveness.unanswered_rounds() == 0
    }

    /// True when something new got through, as with the next.
    #[inline(never)]
    fn take_now(
        &mut self,
        acks: [Seq; 2],
        reports: &[Report],
        carrier: usize,
        shared: &mut Shared,
    ) -> bool {
        self.session.take_acks(acks, shared);
        let mut has_progress = false;
        for report in reports {
            let (local, remote) = (RailId(report.your_rail), RailId(report.my_rail));
            if let Some(index) = self.paths.find(local, remote) {
                has_progress |= self.take_report(report, (index, carrier), shared.now, shared);
            }
        }
        has_progress
    }

    #[inline(never)]
    fn take_report(
        &mut self,
        report: &Report,
        (index, carrier): (usize, usize),
        arrived: Nanos,
        shared: &mut Shared,
    ) -> bool {
        let Some(progress) = self.paths[index].take_report(report, arrived) else {
            return false;
        };
        if let Progress::Packets {
            waited,
            answer_time,
        } = progress
            && !self.may_be_held_up_by_fault(index, carrier)
        {
            let (network, held) = (&mut shared.network, Nanos::from(report.held_ns.get()));
            self.rtt.sample(answer_time);
            network.rtt.sample(answer_time);
            network
                .lag
                .sample(answer_time.saturating_sub(held).min(LONGEST_LAG));
            let rail = &mut network[self.paths[index].local];
            rail.delay.sample(waited.saturating_sub(held));
        }
        true
    }

    /// Whether a report on a path, brought by `carrier`, may tell of a fault and not of the peer's
    /// pace. As in Karn's rule for TCP, that makes it no sample.
    #[inline]
    fn may_be_held_up_by_fault(&self, index: usize, carrier: usize) -> bool {
        let path = &self.paths[index];
        if !path.health.is_up() {
            return path.health.has_worked() || self.paths.any_is_up();
        }
        let has_dropped = |outbox: &Outbox| {
            let oldest = outbox.oldest().and_then(|flight| flight.carrier);
            oldest.is_some_and(|(on, stamp)| on == index && path.has_passed(stamp))
        };
        self.session.liveness.unanswered_rounds() > 0
            && (carrier != index || self.session.outboxes.iter().any(has_dropped))
    }
}

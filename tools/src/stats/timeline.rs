//! A job's past on one time axis: the histories of all its endpoints, added up rail by rail.
//! Its size does not grow with the count of ranks.

use std::collections::BTreeMap;
use std::ops::Range;

use plait_config::stats::{Event, RailState, Stats};

use super::jobs::Job;

pub const SLOTS: usize = 300;
/// Ranks see one fault at their own next samples.
const SAME_MOMENT: f64 = 1.5;

pub struct Timeline<'a> {
    pub seconds: f64,
    pub rails: BTreeMap<&'a str, Track>,
    /// In order of time.
    pub incidents: Vec<Incident<'a>>,
    pub events_left_out: u64,
}

/// One rail, in equal slots of time.
pub struct Track {
    /// Sent by all ranks together.
    pub bytes_per_second: [f64; SLOTS],
    /// For at least one rank.
    pub is_in_trouble: [bool; SLOTS],
}

/// Like events of a rail at about one time.
pub struct Incident<'a> {
    pub seconds: f64,
    pub rail: &'a str,
    pub failovers: u64,
    pub state: RailState,
    pub hosts: Vec<String>,
}

impl<'a> Timeline<'a> {
    pub fn of(job: &Job<'a>) -> Self {
        let started = job.started().unwrap_or(0.0);
        let mut timeline = Self {
            seconds: common_end(job).max(1e-3),
            rails: BTreeMap::new(),
            incidents: Vec::new(),
            events_left_out: 0,
        };
        let mut events = Vec::new();
        for stats in job.endpoints().filter(|it| !it.history.sent.is_empty()) {
            let offset = stats.started.map_or(0.0, |own| own - started);
            timeline.add_traffic(stats, offset);
            timeline.add_troubles(stats, offset);
            timeline.events_left_out += stats.history.events_left_out;
            let own = stats.history.events.iter();
            events.extend(own.map(|event| (offset + event.seconds, event, stats)));
        }
        events.sort_by(|one, other| one.0.total_cmp(&other.0));
        timeline.add_incidents(&events);
        timeline
    }

    fn add_traffic(&mut self, stats: &'a Stats, offset: f64) {
        let width = self.seconds / SLOTS as f64;
        for (index, rail) in stats.rails.iter().enumerate() {
            let track = self.rails.entry(&rail.name).or_insert(Track {
                bytes_per_second: [0.0; SLOTS],
                is_in_trouble: [false; SLOTS],
            });
            let (mut from, mut before) = (offset, 0);
            for (seconds, sent) in &stats.history.sent {
                let (to, sent) = (offset + seconds, sent.get(index).copied().unwrap_or(before));
                if to <= from {
                    continue;
                }
                let rate = sent.saturating_sub(before) as f64 / (to - from);
                for slot in slots(from, to, width) {
                    let (start, end) = (slot as f64 * width, (slot + 1) as f64 * width);
                    track.bytes_per_second[slot] += rate * (to.min(end) - from.max(start)) / width;
                }
                (from, before) = (to, sent);
            }
        }
    }

    fn add_troubles(&mut self, stats: &Stats, offset: f64) {
        let width = self.seconds / SLOTS as f64;
        for (rail, seconds) in stats.history.troubles(stats.seconds) {
            if let Some(track) = self.rails.get_mut(rail) {
                let slots = slots(offset + seconds.start, offset + seconds.end, width);
                slots.for_each(|slot| track.is_in_trouble[slot] = true);
            }
        }
    }

    fn add_incidents(&mut self, events: &[(f64, &'a Event, &Stats)]) {
        let span = SAME_MOMENT.max(self.seconds / 100.0);
        let mut latest = BTreeMap::new();
        for &(seconds, event, stats) in events {
            // One dead port is down for its own host, and degraded for all others.
            let key = (&event.rail, event.failovers > 0, event.state.is_trouble());
            let recent = latest.get(&key).copied();
            let recent = recent.filter(|&it: &usize| seconds < self.incidents[it].seconds + span);
            let index = recent.unwrap_or_else(|| {
                self.incidents.push(Incident {
                    seconds,
                    rail: &event.rail,
                    failovers: 0,
                    state: event.state,
                    hosts: Vec::new(),
                });
                self.incidents.len() - 1
            });
            latest.insert(key, index);
            let incident = &mut self.incidents[index];
            incident.failovers += event.failovers;
            if event.state > incident.state {
                incident.state = event.state;
                incident.hosts.clear();
            }
            if event.state == incident.state {
                incident.hosts.push(stats.host.clone());
            }
        }
        for incident in &mut self.incidents {
            incident.hosts.sort_unstable();
            incident.hosts.dedup();
        }
    }
}

/// Ranks that have not closed wrote last at different times. Beyond the first of those, the sums
/// would fall off as if the traffic had.
fn common_end(job: &Job) -> f64 {
    let (started, last) = (job.started().unwrap_or(0.0), job.seconds());
    let ends = job.endpoints().filter(|it| it.is_open).filter_map(|it| {
        let end = it.started? - started + it.seconds;
        (end > last - 1.5 * it.interval?).then_some(end)
    });
    ends.fold(last, f64::min)
}

/// Those that the time from `from` to `to` touches.
fn slots(from: f64, to: f64, width: f64) -> Range<usize> {
    (from / width) as usize..SLOTS.min((to / width).ceil() as usize)
}

//! One rail's traffic over time, as SVG, with its failovers and its times of trouble.

use std::fmt::Write;

use super::page::{describe, escape};
use super::timeline::{SLOTS, Timeline, Track};
use crate::table;

const LEFT: f64 = 84.0;
const WIDTH: f64 = 900.0;
const TOP: f64 = 14.0;
const HEIGHT: f64 = 100.0;
const BOTTOM: f64 = TOP + HEIGHT;

/// `peak` is the most bytes a second that the scale must hold.
pub fn render(timeline: &Timeline, rail: &str, track: &Track, peak: f64) -> String {
    let top = round_up(8.0 * peak.max(125.0)) / 8.0;
    let x = |seconds: f64| LEFT + WIDTH * (seconds / timeline.seconds).min(1.0);
    let y = |rate: f64| BOTTOM - HEIGHT * rate / top;
    let edge = |slot: usize| LEFT + WIDTH * slot as f64 / SLOTS as f64;
    let mut svg = format!(
        r#"<svg viewBox="0 0 1010 138" role="img" aria-label="Traffic on {}">"#,
        escape(rail)
    );
    let mut slot = 0;
    for run in track.is_in_trouble.chunk_by(PartialEq::eq) {
        let (from, to) = (edge(slot), edge(slot + run.len()));
        if run[0] {
            let _ = write!(
                svg,
                r#"<path class="trouble" d="M{from} {TOP}H{to}V{BOTTOM}H{from}z"/>"#
            );
        }
        slot += run.len();
    }
    for rate in [0.0, top / 2.0, top] {
        let (y, label) = (y(rate), table::rate(rate));
        let _ = write!(
            svg,
            r#"<path class="grid" d="M{LEFT} {y}h{WIDTH}"/><text x="{}" y="{}" text-anchor="end">{label}</text>"#,
            LEFT - 8.0,
            y + 4.0
        );
    }
    let step = time_step(timeline.seconds);
    for tick in 0..=((timeline.seconds / step) as u32).min(20) {
        let seconds = f64::from(tick) * step;
        let (x, label) = (x(seconds), table::time(seconds));
        let _ = write!(
            svg,
            r#"<path class="grid" d="M{x:.1} {BOTTOM}v5"/><text x="{x:.1}" y="{}" text-anchor="middle">{label}</text>"#,
            BOTTOM + 19.0
        );
    }
    let _ = write!(svg, r#"<path class="traffic" d="M{LEFT} {BOTTOM}"#);
    for (slot, &rate) in track.bytes_per_second.iter().enumerate() {
        let _ = write!(svg, "V{:.1}H{}", y(rate), edge(slot + 1));
    }
    let _ = write!(svg, r#"V{BOTTOM}"/>"#);
    let incidents = timeline.incidents.iter();
    for incident in incidents.filter(|it| it.rail == rail && it.failovers > 0) {
        let _ = write!(
            svg,
            r#"<path class="failover" d="M{:.1} {BOTTOM}V{TOP}l-5-10h10l-5 10"><title>{}: {}</title></path>"#,
            x(incident.seconds),
            table::time(incident.seconds),
            escape(&describe(incident))
        );
    }
    svg + "</svg>"
}

/// To a number whose half is round too.
fn round_up(number: f64) -> f64 {
    let power = 10_f64.powf(number.log10().floor());
    let round = [1.0, 2.0, 3.0, 4.0, 6.0, 8.0].map(|digit| digit * power);
    round
        .into_iter()
        .find(|&it| it >= number)
        .unwrap_or(10.0 * power)
}

/// A round time, of which at most ten fit.
fn time_step(seconds: f64) -> f64 {
    let short = [0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0];
    let minutes = [1, 2, 5, 10, 30, 60, 120, 360, 720].map(|it| f64::from(it) * 60.0);
    let mut steps = short.into_iter().chain(minutes);
    let days = (seconds / 10.0 / 86_400.0).ceil() * 86_400.0;
    steps.find(|step| seconds / step <= 10.0).unwrap_or(days)
}

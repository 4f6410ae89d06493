//! A job as one HTML page that needs no other file and no script. All text goes through [`escape`].

use std::fmt::Write;

use super::jobs::{Job, State};
use super::timeline::{Incident, Timeline, Track};
use super::waits::Waits;
use super::{SHARED_MEMORY, Summary, chart, rails};
use crate::{output, table};

const MOST_ROWS: usize = 40;

struct Page(String);

pub fn render(job: &Job, summary: &Summary, now: f64) -> String {
    let title = escape(&format!("plait: {}", job.title()));
    let mut page = Page(format!(
        "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n\
         <meta http-equiv=\"Content-Security-Policy\" \
         content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
         <title>{title}</title>\n<style>\n{}</style>\n<h1>{title}</h1>\n",
        include_str!("page.css")
    ));
    page.note(&about(job, summary));
    page.element("h2", "Findings");
    page.list(summary.verdicts());
    let timeline = Timeline::of(job);
    page.charts(&timeline, summary);
    page.incidents(&timeline);
    let waits = Waits::of(job, now);
    if !waits.waits.is_empty() {
        page.element("h2", "Waits, as of the last figures");
        page.table("", waits.rows());
    }
    page.element("h2", "Rails");
    page.table("figures", summary.rail_rows());
    page.element("h2", "Sent by each host");
    page.table("figures", host_rows(job, summary));
    page.element("h2", "Ranks");
    page.table("figures", summary.rank_rows());
    page.0 + "</html>\n"
}

pub fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('"', "&quot;");
    text.replace('<', "&lt;").replace('>', "&gt;")
}

pub fn describe(incident: &Incident) -> String {
    let state = format!(
        "{} on {}",
        incident.state.name(),
        output::some_of(&incident.hosts)
    );
    match incident.failovers {
        0 => state,
        count => format!(
            "{}, then {state}",
            output::count(count as usize, "failover")
        ),
    }
}

impl Page {
    fn charts(&mut self, timeline: &Timeline, summary: &Summary) {
        self.element("h2", "Traffic over time");
        if timeline.rails.is_empty() {
            return self.note("These files were written by an older plait, and hold no history.");
        }
        self.0 += "<p class=\"note\">Sent by all ranks together. \
                   <span class=\"failover\">▼</span> marks failovers, and <span class=\"trouble\">\
                   shade</span> the time in which some rank had the rail out of use or silent.</p>\n";
        let peak = |track: &Track| track.bytes_per_second.into_iter().fold(0.0, f64::max);
        let network = timeline
            .rails
            .iter()
            .filter(|&(&name, _)| name != SHARED_MEMORY);
        let common_peak = network.map(|(_, track)| peak(track)).fold(0.0, f64::max);
        for total in &summary.rails {
            let name = total.name.as_str();
            let is_unused = name == SHARED_MEMORY && total.bytes_sent == 0;
            let Some(track) = timeline.rails.get(name).filter(|_| !is_unused) else {
                continue;
            };
            let (scale, remark) = match name {
                SHARED_MEMORY => (peak(track), "; on a scale of its own"),
                _ => (common_peak, ""),
            };
            let _ = writeln!(
                self.0,
                "<h3>{} <span>{}, {}{remark}</span></h3>\n<div class=\"scroll\">{}</div>",
                escape(name),
                table::bytes(total.bytes_sent),
                output::count(total.failovers as usize, "failover"),
                chart::render(timeline, name, track, scale)
            );
        }
    }

    fn incidents(&mut self, timeline: &Timeline) {
        if timeline.incidents.is_empty() {
            return;
        }
        self.element("h2", "Events");
        let rows = timeline.incidents.iter();
        let rows = rows.map(|it| vec![table::time(it.seconds), it.rail.into(), describe(it)]);
        let headings = table::row(&["seen at", "rail", "what"]);
        self.table("", std::iter::once(headings).chain(rows));
        if timeline.events_left_out > 0 {
            self.note(&format!(
                "A rank keeps only its first and latest events: {} between them are not shown or marked.",
                timeline.events_left_out
            ));
        }
    }

    /// The first row has the headings. A long table stays folded until it is asked for.
    fn table(&mut self, class: &str, rows: impl IntoIterator<Item = Vec<String>>) {
        let rows = Vec::from_iter(rows);
        let is_long = rows.len() > MOST_ROWS + 1;
        if is_long {
            let _ = write!(
                self.0,
                "<details><summary>{} rows</summary>",
                rows.len() - 1
            );
        }
        let _ = writeln!(self.0, "<div class=\"scroll\"><table class=\"{class}\">");
        for (index, row) in rows.iter().enumerate() {
            let tag = if index == 0 { "th" } else { "td" };
            let cells = row.iter().map(|cell| format!("<{tag}>{}", escape(cell)));
            let _ = writeln!(self.0, "<tr>{}", String::from_iter(cells));
        }
        self.0 += "</table></div>\n";
        if is_long {
            self.0 += "</details>\n";
        }
    }

    fn list(&mut self, items: Vec<&str>) {
        self.0 += "<ul>\n";
        for item in items.iter().take(MOST_ROWS) {
            self.element("li", item);
        }
        if let more @ 1.. = items.len().saturating_sub(MOST_ROWS) {
            self.element("li", &format!("and {more} more, which plait stats prints"));
        }
        self.0 += "</ul>\n";
    }

    fn note(&mut self, text: &str) {
        let _ = writeln!(self.0, "<p class=\"note\">{}</p>", escape(text));
    }

    fn element(&mut self, tag: &str, text: &str) {
        let _ = writeln!(self.0, "<{tag}>{}</{tag}>", escape(text));
    }
}

fn about(job: &Job, summary: &Summary) -> String {
    let start = job.started().map(|it| format!(" from {}", table::date(it)));
    let end = match job.state {
        State::Running => "It was still running.",
        State::NoNews => "Its figures end without a close.",
        State::Finished => "It has finished.",
    };
    let (size, time) = (summary.size(), table::time(job.seconds()));
    format!("{size}, for {time}{}. {end}", start.unwrap_or_default())
}

/// Those with the most failovers first.
fn host_rows(job: &Job, summary: &Summary) -> Vec<Vec<String>> {
    let names = || summary.rails.iter().map(|rail| &rail.name);
    let mut rows = Vec::from_iter(job.by_host().into_iter().map(|(host, processes)| {
        let rails = rails::sum(processes);
        let sent = names().map(|name| {
            let rail = rails.iter().find(|rail| rail.name == *name);
            rail.map_or("-".into(), |rail| table::bytes(rail.bytes_sent))
        });
        let failovers: u64 = rails.iter().map(|rail| rail.failovers).sum();
        let cells = [host.into()]
            .into_iter()
            .chain(sent)
            .chain([failovers.to_string()]);
        (failovers, cells.collect())
    }));
    rows.sort_by_key(|&(failovers, _)| std::cmp::Reverse(failovers));
    let headings = ["host".into()].into_iter().chain(names().cloned());
    let headings = headings.chain(["failovers".into()]).collect();
    std::iter::once(headings)
        .chain(rows.into_iter().map(|(_, row)| row))
        .collect()
}

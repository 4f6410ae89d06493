//! Plain-text tables and the units that every report shares.

use std::fmt::Write;
use std::time::{Duration, SystemTime};

/// Lays rows out in left-aligned columns, one line each.
pub fn render(rows: &[Vec<String>]) -> String {
    let columns = rows.iter().map(Vec::len).max().unwrap_or(0);
    let widths: Vec<usize> = (0..columns)
        .map(|column| {
            let cells = rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| cell.chars().count()).max().unwrap_or(0)
        })
        .collect();
    let mut text = String::new();
    for row in rows {
        let mut line = String::new();
        for (cell, &width) in row.iter().zip(&widths) {
            let _ = write!(line, "{cell:width$}  ");
        }
        text.push_str(line.trim_end());
        text.push('\n');
    }
    text
}

/// A row of fixed text, such as the headings.
pub fn row(cells: &[&str]) -> Vec<String> {
    cells.iter().map(ToString::to_string).collect()
}

/// A byte count in the largest binary unit that keeps it at 1 or more.
pub fn bytes(count: u64) -> String {
    const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
    let step = count.max(1).ilog2() / 10;
    let (unit, scale) = (UNITS[step as usize], 1u64 << (10 * step));
    match count % scale {
        0 => format!("{} {unit}", count / scale),
        _ => format!("{:.1} {unit}", count as f64 / scale as f64),
    }
}

/// Bytes a second, in the bits by which networks are sold.
pub fn rate(bytes_per_second: f64) -> String {
    const UNITS: [&str; 5] = ["bit/s", "kbit/s", "Mbit/s", "Gbit/s", "Tbit/s"];
    let (mut bits, mut step) = (8.0 * bytes_per_second, 0);
    while bits >= 999.5 && step + 1 < UNITS.len() {
        bits /= 1000.0;
        step += 1;
    }
    match bits {
        0.0 => "0".into(),
        ..99.95 => format!("{} {}", (bits * 10.0).round() / 10.0, UNITS[step]),
        _ => format!("{bits:.0} {}", UNITS[step]),
    }
}

/// In its two largest units: `0.25 s`, `3 min 20 s`, `2 d`.
pub fn time(seconds: f64) -> String {
    let whole = seconds.round() as u64;
    let ((count, unit), rest) = match whole {
        _ if seconds < 1.0 => return format!("{} s", (seconds * 100.0).round() / 100.0),
        _ if seconds < 10.0 => return format!("{} s", (seconds * 10.0).round() / 10.0),
        ..60 => return format!("{whole} s"),
        60..3600 => ((whole / 60, "min"), (whole % 60, "s")),
        3600..86_400 => ((whole / 3600, "h"), (whole / 60 % 60, "min")),
        _ => ((whole / 86_400, "d"), (whole / 3600 % 24, "h")),
    };
    match rest {
        (0, _) => format!("{count} {unit}"),
        (rest, smaller) => format!("{count} {unit} {rest} {smaller}"),
    }
}

pub fn date(unix_time: f64) -> String {
    /// The end of the year 9999.
    const LAST: u64 = 253_402_300_799;
    let time = SystemTime::UNIX_EPOCH + Duration::from_secs((unix_time as u64).min(LAST));
    let text = humantime::format_rfc3339_seconds(time).to_string();
    text.replace('T', " ").replace('Z', " UTC")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_without_trailing_spaces() {
        let rows = [row(&["a", "long"]), row(&["wide", "b"]), row(&["c"])];
        assert_eq!(render(&rows), "a     long\nwide  b\nc\n");
    }

    #[test]
    fn rates_and_times_are_short() {
        let rates = [0.0, 100.0, 124_990.0, 1.55e9].map(rate);
        assert_eq!(rates, ["0", "800 bit/s", "1 Mbit/s", "12.4 Gbit/s"]);
        let times = [0.25, 2.34, 59.7, 200.0, 7260.0].map(time);
        assert_eq!(
            times,
            ["0.25 s", "2.3 s", "1 min", "3 min 20 s", "2 h 1 min"]
        );
    }

    #[test]
    fn byte_counts_take_the_largest_unit() {
        let shown = [0, 1023, 1536, 4 << 20].map(bytes);
        assert_eq!(shown, ["0 B", "1023 B", "1.5 KiB", "4 MiB"]);
    }
}

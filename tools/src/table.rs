//! Plain-text tables and the units that every report shares.

use std::fmt::Write;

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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_without_trailing_spaces() {
        let rows = [row(&["a", "long"]), row(&["wide", "b"]), row(&["c"])];
        assert_eq!(render(&rows), "a     long\nwide  b\nc\n");
    }

    #[test]
    fn byte_counts_take_the_largest_unit() {
        let shown = [0, 1023, 1536, 4 << 20].map(bytes);
        assert_eq!(shown, ["0 B", "1023 B", "1.5 KiB", "4 MiB"]);
    }
}

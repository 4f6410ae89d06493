//! Sizes and times on the command line.

use std::time::Duration;

const LONGEST_SECONDS: f64 = 1e6;

/// `4096`, `64k`, `4M`, `1GiB`: every unit is a power of 1024.
pub fn size(text: &str) -> Result<usize, String> {
    let lower = text.trim().to_lowercase();
    let digits = lower.trim_end_matches(char::is_alphabetic);
    let shift = match &lower[digits.len()..] {
        "" | "b" => Some(0),
        "k" | "kb" | "kib" => Some(10),
        "m" | "mb" | "mib" => Some(20),
        "g" | "gb" | "gib" => Some(30),
        _ => None,
    };
    (digits.trim().parse::<usize>().ok().zip(shift))
        .and_then(|(number, shift)| number.checked_mul(1 << shift))
        .ok_or_else(|| format!("'{text}' is not a size such as 512, 64k or 4m"))
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    match text.trim().trim_end_matches('s').parse::<f64>() {
        Ok(seconds) if (0.001..=LONGEST_SECONDS).contains(&seconds) => {
            Ok(Duration::from_secs_f64(seconds))
        }
        _ => Err(format!("expected seconds, from 0.001 to {LONGEST_SECONDS}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_take_binary_units_in_any_case() {
        let sizes = ["0", " 64K", "4 MiB", "1g"].map(|text| size(text).unwrap());
        assert_eq!(sizes, [0, 64 << 10, 4 << 20, 1 << 30]);
    }

    #[test]
    fn nonsense_and_overflow_are_refused() {
        assert!(
            ["", "k", "-1", "4x", "99999999999g"]
                .iter()
                .all(|text| size(text).is_err())
        );
        assert!(
            ["0", "-1", "nan", "inf", "soon"]
                .iter()
                .all(|text| seconds(text).is_err())
        );
    }
}

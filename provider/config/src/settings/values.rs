//! Words, switches and times as people type them. What could mean two things is refused.

use std::time::Duration;

/// Thirty years: as good as for ever, and safe to add to a clock that counts nanoseconds.
const LONGEST_SECONDS: f64 = 1e9;

const ON: [&str; 4] = ["1", "on", "yes", "true"];
const OFF: [&str; 4] = ["0", "off", "no", "false"];
const MORE_ON: [&str; 4] = ["y", "t", "enable", "enabled"];
const MORE_OFF: [&str; 5] = ["n", "f", "disable", "disabled", "none"];
const NEVER: [&str; 4] = ["never", "forever", "infinite", "unlimited"];

/// Word processors turn the first two into the others.
pub const QUOTES: [(char, char); 4] = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];

/// Docker's `--env-file` and some launchers hand on the quotes that a shell would take away.
pub fn unquoted(value: &str) -> &str {
    let within = |&(open, close)| value.strip_prefix(open)?.strip_suffix(close);
    QUOTES.iter().find_map(within).map_or(value, str::trim)
}

/// In lower case, and without a comma or semicolon after it.
pub fn plain(value: &str) -> String {
    let value = value.trim_end_matches([',', ';']).trim_end();
    unquoted(value).to_lowercase()
}

/// The choice that `value` names, however its words are joined: `round_robin`, `RoundRobin`.
pub fn one_of<T: Copy>(value: &str, noun: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let squash = |text: &str| plain(text).replace(['-', '_', '–', '‑', ' '], "");
    let given = squash(value);
    let distance = |name| strsim::damerau_levenshtein(&given, &squash(name));
    match choices.iter().min_by_key(|(name, _)| distance(name)) {
        Some(&(name, choice)) if distance(name) == 0 => Ok(choice),
        Some((name, _)) if distance(name) <= 2 => {
            Err(format!("there is no such {noun} (did you mean {name}?)"))
        }
        _ => Err(format!("there is no such {noun}")),
    }
}

pub fn switch(value: &str) -> Option<bool> {
    common_switch(value).or_else(|| either(value, &MORE_ON, &MORE_OFF))
}

/// For a setting whose other values are names: it gives up as few as it can.
pub fn common_switch(value: &str) -> Option<bool> {
    either(value, &ON, &OFF)
}

fn either(value: &str, on: &[&str], off: &[&str]) -> Option<bool> {
    let value = plain(value);
    let is_in = |words: &[&str]| words.contains(&value.as_str());
    (is_in(on) || is_in(off)).then(|| is_in(on))
}

/// Whether a name may be a slip for a switch: `ture`, `enabled`, `2`, `on # for now`.
pub fn resembles_switch(name: &str) -> bool {
    const OTHERS: [&str; 6] = ["stderr", "stdout", "all", "auto", "default", "verbose"];
    let name = plain(name);
    let first = name.split([' ', '#', ';', ',']).next().unwrap_or_default();
    let is_near = |word: &&str| {
        let slips = usize::from(word.len() > 1 && first.len() > 1);
        strsim::damerau_levenshtein(first, word) <= slips
    };
    let words = [&ON[..], &OFF, &MORE_ON, &MORE_OFF, &OTHERS].concat();
    let is_level = first.len() <= 2 && first.parse::<i8>().is_ok();
    !name.contains('/') && (is_level || words.iter().any(is_near))
}

/// `30`, `0.5`, `500ms`, `3 min`, `1h30m` or `00:05:00`. `None` is never.
pub fn time(value: &str) -> Result<Option<Duration>, String> {
    let text = plain(value);
    if switch(&text) == Some(false) || NEVER.contains(&text.as_str()) {
        return Ok(None);
    }
    let text = with_decimal_point(&text)?;
    let seconds = match *text.split(':').collect::<Vec<_>>() {
        [hours, minutes, seconds] => with_units(&format!("{hours}h {minutes}m {seconds}s")),
        [_, _] => return Err("that could be minutes or hours: give a unit, as in 5min".into()),
        _ => text.parse().ok().or_else(|| with_units(&text)),
    };
    match seconds {
        Some(seconds) if seconds > 0.0 => {
            Ok(Some(Duration::from_secs_f64(seconds.min(LONGEST_SECONDS))))
        }
        Some(seconds) if seconds <= 0.0 => Ok(None),
        _ => Err("that is not a time".into()),
    }
}

fn with_units(text: &str) -> Option<f64> {
    let zero = if text.starts_with('.') { "0" } else { "" };
    let time = humantime::parse_duration(&format!("{zero}{text}"));
    time.ok().map(|time| time.as_secs_f64())
}

fn with_decimal_point(text: &str) -> Result<String, String> {
    let digits = |rest: &str| rest.chars().take_while(char::is_ascii_digit).count();
    match text.split_once(',') {
        Some((whole, rest)) if whole != "0" && digits(rest) == 3 => {
            Err("the comma could mark thousands or a fraction: leave it out, or use a point".into())
        }
        _ => Ok(text.replace(',', ".")),
    }
}

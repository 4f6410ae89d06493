use std::os::unix::ffi::OsStringExt;

use super::*;

fn with(name: &str, value: &str) -> Result<Settings, SettingError> {
    Settings::from_variables([(name, value)])
}

#[test]
fn an_unset_or_empty_variable_takes_its_default() {
    let settings = with("FI_PLAIT_POLICY", " ").unwrap();
    assert_eq!(settings.rails, None);
    assert_eq!(settings.policy.name, "adaptive");
    assert_eq!(settings.timeout, Some(Duration::from_secs(180)));
    assert_eq!(settings.stall_warn, None);
    assert!(settings.single_copy && settings.warnings.is_empty());
    assert!(
        settings
            .values
            .iter()
            .all(|value| value.origin == Origin::Default)
    );
}

#[test]
fn case_and_spaces_do_not_matter() {
    let settings = with("FI_PLAIT_POLICY", " Round-Robin\t").unwrap();
    assert_eq!(settings.policy.name, "round-robin");
    assert_eq!(settings.values[1].origin, Origin::Environment);
    assert!(!with("FI_PLAIT_SINGLE_COPY", "OFF ").unwrap().single_copy);
    assert_eq!(with("FI_PLAIT_RAILS", "Auto").unwrap().rails, None);
}

#[test]
fn a_time_may_have_a_fraction_and_zero_or_less_is_never() {
    let timeout = |text| with("FI_PLAIT_TIMEOUT", text).unwrap().timeout;
    assert_eq!(timeout("0.25"), Some(Duration::from_millis(250)));
    assert_eq!([timeout("0"), timeout("-1"), timeout("Off")], [None; 3]);
    assert_eq!(timeout("1e300"), Some(Duration::from_secs(1_000_000_000)));
}

#[test]
fn statistics_go_to_stderr_or_to_a_directory_whose_case_is_kept() {
    let stats = |text| with("FI_PLAIT_STATS", text).unwrap().stats;
    assert_eq!(stats("Yes"), StatsOutput::Stderr);
    assert_eq!(stats("stderr"), StatsOutput::Stderr);
    assert_eq!(stats("0"), StatsOutput::Off);
    let absolute = std::env::current_dir().unwrap().join("My Job");
    assert_eq!(stats(" My Job "), StatsOutput::Directory(absolute));
}

#[test]
fn a_bad_value_is_one_line_with_the_variable_the_value_and_the_choices() {
    for (variable, value, choice) in [
        (
            "FI_PLAIT_POLICY",
            "fastest",
            "adaptive, round-robin, sticky, hashed",
        ),
        ("FI_PLAIT_ORDER", "two\nlines", "strict, relaxed"),
        ("FI_PLAIT_TIMEOUT", "3s", "seconds"),
        ("FI_PLAIT_STALL_WARN", "NaN", "seconds"),
        ("FI_PLAIT_MAX_RAILS", "0", "from 1 up"),
        ("FI_PLAIT_SINGLE_COPY", "2", "on, off"),
        ("FI_PLAIT_RAILS", "tcp:", "shm+tcp:eth0,eth1"),
    ] {
        let line = with(variable, value).unwrap_err().to_string();
        assert!(
            line.starts_with(&format!("{variable}={value:?}: ")),
            "{line}"
        );
        assert!(line.contains(choice) && !line.contains('\n'), "{line}");
    }
}

#[test]
fn bytes_that_are_not_text_are_refused_in_our_variables_only() {
    let bytes = OsString::from_vec(vec![0xff]);
    assert!(Settings::from_variables([("FI_PLAIT_STATS", &bytes)]).is_err());
    assert!(Settings::from_variables([(&bytes, &bytes)]).is_ok());
}

#[test]
fn an_unknown_name_is_answered_with_the_nearest_real_one() {
    for (given, nearest) in [
        ("FI_PLAIT_POLCY", "FI_PLAIT_POLICY"),
        ("FI_PLAIT_RAIL", "FI_PLAIT_RAILS"),
        ("FI_PLAIT_MAXRAIL", "FI_PLAIT_MAX_RAILS"),
        ("FI_PLAIT_STALL", "FI_PLAIT_STALL_WARN"),
        ("fi_plait_timeout", "FI_PLAIT_TIMEOUT"),
    ] {
        let expected = format!("{given} is not a setting, and is ignored; did you mean {nearest}?");
        assert_eq!(with(given, "1").unwrap().warnings, [expected]);
    }
}

#[test]
fn relaxed_order_comes_with_a_warning() {
    let settings = with("FI_PLAIT_ORDER", "relaxed").unwrap();
    assert_eq!(settings.order, Order::Relaxed);
    assert!(settings.warnings[0].contains("out of order"));
}

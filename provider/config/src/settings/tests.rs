use std::os::unix::ffi::OsStringExt;
use std::path::Path;

use super::*;
use crate::job::Job;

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
    assert_eq!(stats("\"on\","), StatsOutput::Stderr);
    let here = std::env::current_dir().unwrap();
    assert_eq!(
        directory(" My Job ").of_job(&Job::default()),
        here.join("My Job")
    );
}

fn directory(text: &str) -> StatsDirectory {
    match with("FI_PLAIT_STATS", text).unwrap().stats {
        StatsOutput::Directory(directory) => directory,
        other => panic!("{text} gave {other:?}"),
    }
}

#[test]
fn a_directory_may_hold_the_ids_of_the_job() {
    let job = Job {
        id: Some("4711.3".into()),
        allocation: Some("4711".into()),
        spawn: 0,
    };
    let pattern = directory("/s/50%/%%j/run-%j/%J");
    assert_eq!(pattern.of_job(&job), Path::new("/s/50%/%j/run-4711/4711.3"));
    assert_eq!(pattern.of_all_jobs(), Path::new("/s/50%/%j"));
    let home = std::env::home_dir().unwrap();
    assert_eq!(
        directory("~/%j").of_job(&Job::default()),
        home.join("no-job")
    );
}

#[test]
fn a_directory_that_may_be_a_slip_is_used_with_a_warning() {
    let warnings = |text| with("FI_PLAIT_STATS", text).unwrap().warnings.concat();
    for slip in [
        "ture", "Flase", "of", "y", "enabled", "none", "2", "stdout", "on # now",
    ] {
        assert!(directory(slip).of_all_jobs().ends_with(slip));
        assert!(warnings(slip).contains("looks like a switch"), "{slip}");
    }
    for (slip, part) in [("/s/%x", "%x"), ("$WORK/s", "$WORK"), ("~ann/s", "~ann")] {
        assert!(
            warnings(slip).contains(&format!("{part:?} as it stands")),
            "{slip}"
        );
    }
    for name in [
        "stats", "out", "log", "run1", "4711", "./ture", "/tmp/on", "s/%u/%j",
    ] {
        assert_eq!(warnings(name), "");
    }
}

#[test]
fn words_and_times_mean_what_was_meant() {
    for text in [
        "round_robin",
        "RoundRobin",
        "round robin",
        "round–robin",
        "rr",
        "'round-robin',",
    ] {
        assert_eq!(
            with("FI_PLAIT_POLICY", text).unwrap().policy.name,
            "round-robin"
        );
    }
    for text in [
        "90s",
        "90 seconds",
        "1.5 min",
        "1,5m",
        "1m30s",
        "00:01:30",
        "90000MS",
        "90;",
    ] {
        let timeout = with("FI_PLAIT_TIMEOUT", text).unwrap().timeout;
        assert_eq!(timeout, Some(Duration::from_secs(90)), "{text}");
    }
    for text in ["never", "None", "0s", "disabled"] {
        assert_eq!(with("FI_PLAIT_TIMEOUT", text).unwrap().timeout, None);
    }
    assert!(
        !with("FI_PLAIT_SINGLE_COPY", "Disabled")
            .unwrap()
            .single_copy
    );
    assert_eq!(
        with("FI_PLAIT_MAX_RAILS", "“2”").unwrap().max_rails,
        MaxRails::Count(2)
    );
}

fn with_file(content: impl AsRef<[u8]>) -> (Settings, Vec<SettingError>) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, content).unwrap();
    let path = file.path().to_str().unwrap();
    Settings::with_errors([("FI_PLAIT_CONFIG", path), ("WORK", "/w k")])
}

#[test]
fn a_file_may_be_typed_as_a_script_or_as_an_ini_file() {
    for content in [
        &b"FI_PLAIT_MAX_RAILS=2"[..],
        b"\xef\xbb\xbfFI_PLAIT_MAX_RAILS=2\r\n",
        b"# caf\xe9\r\rexport FI_PLAIT_MAX_RAILS=\"2\"; # two=enough\r",
        b"; ours\n[Plait]\n\tmax-rails = '2'  \n",
        b"max_rails: 2,\n",
        b"setenv FI_PLAIT_MAX_RAILS\xc2\xa02",
    ] {
        let (settings, errors) = with_file(content);
        let outcome = (settings.max_rails, errors, settings.warnings);
        assert_eq!(outcome, (MaxRails::Count(2), vec![], vec![]));
    }
}

#[test]
fn a_value_in_a_file_keeps_its_own_signs_and_takes_variables() {
    for (line, value) in [
        (
            "rails = shm+tcp;ofi_rxm:eth0 # layered",
            "shm+tcp;ofi_rxm:eth0",
        ),
        ("stats = $WORK/a#1/${WORK}x", "/w k/a#1//w kx"),
        ("stats = '/a # $WORK'", "/a # $WORK"),
        ("stats = /runs/n=4", "/runs/n=4"),
    ] {
        let (settings, errors) = with_file(line);
        let given = settings.values.iter().find(|it| it.origin == Origin::File);
        assert_eq!((given.unwrap().value.as_str(), errors), (value, vec![]));
    }
}

#[test]
fn a_line_that_could_be_misread_is_refused_with_its_number() {
    for (line, cause) in [
        ("Settings of our cluster", "is not NAME=value"),
        ("[gpu-nodes]", "is a section"),
        ("stats=/s policy=sticky", "a line of its own"),
        ("stats=/s;policy=sticky", "a line of its own"),
        ("stats = on ; for now", "begins with #"),
        ("stats = on // for now", "begins with #"),
        ("stats = \"/s", "closing \""),
        ("stats = /s/\\", "continued"),
        ("stats = $SCRATCH/s", "$SCRATCH is not set"),
        ("stats = $(pwd)", "must begin $NAME"),
        ("stats = `pwd`", "no command"),
        ("config = /other", "another file"),
        ("policy = fastest", "no such policy"),
    ] {
        let error = with_file(format!("\n\n{line}\n")).1[0].to_string();
        let is_placed = error.contains("line 3,") || error.contains(":3)");
        assert!(error.contains(cause) && is_placed, "{error}");
    }
    assert!(with_file(b"p\0o\0").1[0].problem.contains("not UTF-8"));
}

#[test]
fn a_line_without_effect_gets_a_warning() {
    let (settings, _) = with_file("polcy=x\nFI_TCP_IFACE=r0\ntimeout=1\ntimeout=2\n");
    let expected = [
        ":1: polcy is not a setting, and is ignored; did you mean FI_PLAIT_POLICY?",
        ":2: FI_TCP_IFACE is ignored: only plait's own settings are read from this file",
        ":4: FI_PLAIT_TIMEOUT replaces that of line 3",
    ];
    let warnings = settings.warnings.iter();
    let warnings = Vec::from_iter(warnings.map(|it| &it[it.find(':').unwrap()..]));
    assert_eq!(warnings, expected);
    assert_eq!(settings.timeout, Some(Duration::from_secs(2)));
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
        ("FI_PLAIT_POLICY", "stikcy", "did you mean sticky?"),
        ("FI_PLAIT_TIMEOUT", "3 fortnights", "seconds"),
        ("FI_PLAIT_TIMEOUT", "5:00", "minutes or hours"),
        ("FI_PLAIT_TIMEOUT", "1,500", "thousands or a fraction"),
        ("FI_PLAIT_TIMEOUT", "10,20,30", "not a time"),
        ("FI_PLAIT_TIMEOUT", "1 000", "not a time"),
        ("FI_PLAIT_STALL_WARN", "on", "not a time"),
        ("FI_PLAIT_STATS_INTERVAL", "1ms", "the least is 0.1"),
        ("FI_PLAIT_ON_FAILURE", "error,abort", "no such action"),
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

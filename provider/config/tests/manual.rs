//! The manual's lists of settings are made from the table in the code.
//! `UPDATE_MANUAL=1 cargo test -p plait-config --test manual` writes them anew.

use std::path::Path;
use std::{env, fs};

use plait_config::settings::{Setting, TABLE};

/// Compares what stands between the line `begin` and the line `end` of a page with `list`.
fn agrees(page: &str, [begin, end]: [&str; 2], list: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(page);
    let text = fs::read_to_string(&path).unwrap();
    let (before, rest) = text.split_once(begin).expect(begin);
    let (found, after) = rest.split_once(end).expect(end);
    if env::var_os("UPDATE_MANUAL").is_some() {
        fs::write(path, [before, begin, list, end, after].concat()).unwrap();
    } else {
        assert_eq!(
            found, list,
            "{page} is stale: run this with UPDATE_MANUAL=1"
        );
    }
}

#[test]
fn the_settings_page_has_the_table_of_the_code() {
    let row = |setting: &Setting| {
        let (name, default, help) = (setting.variable, setting.default, setting.help);
        let choices = (setting.choices)();
        format!("| `{name}` | {default} | {choices} | {help} |\n")
    };
    let rows: String = TABLE.iter().map(row).collect();
    agrees(
        "docs/settings.md",
        [
            "<!-- Written by provider/config/tests/manual.rs -->\n",
            "<!-- end -->\n",
        ],
        &format!("\n| variable | default | values | meaning |\n|---|---|---|---|\n{rows}\n"),
    );
}

#[test]
fn the_man_page_has_the_table_of_the_code() {
    let entry = |setting: &Setting| {
        let (name, default, help) = (setting.variable, setting.default, setting.help);
        let choices = (setting.choices)().replace('-', "\\-");
        format!(".TP\n.B {name}\n{help}\n.br\nValues: {choices}. Default: {default}.\n")
    };
    agrees(
        "man/fi_plait.7",
        [
            ".\\\" Written by provider/config/tests/manual.rs\n",
            ".\\\" end\n",
        ],
        &TABLE.iter().map(entry).collect::<String>(),
    );
}

//! The `FI_PLAIT_*` variables, read once and typed. A bad value is an error of one line that
//! names the variable, the value and the valid choices; it never falls back to the default.

mod table;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use plait_ffi::provider::Provider;
use plait_policies::{Entry, POLICIES};
use serde::Serialize;

use crate::rails::RailList;
pub use table::{RAILS, Setting, TABLE};

const PREFIX: &str = "FI_PLAIT_";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Strict,
    Relaxed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureAction {
    Auto,
    Error,
    Abort,
}

/// How many rails a rank opens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MaxRails {
    /// Its share of RDMA NICs that are not named one by one, and all others.
    Auto,
    All,
    Count(usize),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatsOutput {
    Off,
    Stderr,
    Directory(PathBuf),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Default,
    Environment,
}

/// A setting's text, and where that came from.
#[derive(Clone, Debug, Serialize)]
pub struct Value {
    pub name: &'static str,
    pub value: String,
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` leaves the choice to discovery.
    pub rails: Option<RailList>,
    pub policy: &'static Entry,
    pub order: Order,
    pub timeout: Option<Duration>,
    pub on_failure: FailureAction,
    pub stall_warn: Option<Duration>,
    pub stats: StatsOutput,
    pub max_rails: MaxRails,
    pub single_copy: bool,
    pub pipelined_copy: bool,
    /// One for each line of [`TABLE`].
    pub values: Vec<Value>,
    /// Lines for stderr, without their prefix: unknown variables, and relaxed order.
    pub warnings: Vec<String>,
}

/// Why plait cannot start with a setting. It displays as one line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SettingError {
    pub variable: &'static str,
    pub value: String,
    pub problem: String,
    pub choices: String,
}

impl fmt::Display for SettingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            variable,
            value,
            problem,
            choices,
        } = self;
        write!(
            f,
            "{variable}={value:?}: {problem}; valid choices: {choices}"
        )
    }
}

impl std::error::Error for SettingError {}

impl Setting {
    /// Declares the setting to libfabric, for `fi_info -e`.
    pub fn define(&self, provider: Provider) -> Result<(), plait_ffi::Error> {
        let name = self.variable[PREFIX.len()..].to_ascii_lowercase();
        let (help, choices, default) = (self.help, (self.choices)(), self.default);
        provider.define_param(
            &name,
            &format!("{help} Values: {choices}. (default: {default})"),
        )
    }
}

impl Settings {
    pub fn from_env() -> Result<Self, SettingError> {
        Self::from_variables(std::env::vars_os())
    }

    /// Reads the settings from an environment. Variables of other programs are ignored.
    pub fn from_variables(
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self, SettingError> {
        let (settings, errors) = Self::with_errors(environment);
        errors.into_iter().next().map_or(Ok(settings), Err)
    }

    /// Goes on past bad values, for a report of them all. If there is one, only [`Self::values`]
    /// and [`Self::warnings`] mean anything.
    pub fn with_errors(
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> (Self, Vec<SettingError>) {
        let mut given: BTreeMap<String, OsString> = environment
            .into_iter()
            .map(|(name, value)| (name.into().to_string_lossy().into_owned(), value.into()))
            .filter(|(name, _)| name.to_ascii_uppercase().starts_with(PREFIX))
            .collect();
        let mut settings = Self::blank();
        let mut errors = Vec::new();
        for setting in TABLE {
            let text = given.remove(setting.variable).unwrap_or_default();
            errors.extend(settings.take(setting, text).err());
        }
        settings
            .warnings
            .extend(given.keys().map(|name| unknown_variable(name)));
        if settings.order == Order::Relaxed {
            let warning = "FI_PLAIT_ORDER=relaxed: messages may be delivered out of order";
            settings.warnings.push(warning.into());
        }
        (settings, errors)
    }

    /// The text that a setting was given, or its default.
    pub fn text_of(&self, setting: &Setting) -> &str {
        let given = self
            .values
            .iter()
            .find(|value| value.name == setting.variable);
        given.map_or(setting.default, |given| &given.value)
    }

    fn take(&mut self, setting: &Setting, given: OsString) -> Result<(), SettingError> {
        let text = given.to_string_lossy();
        let (value, origin) = match text.trim() {
            "" => (setting.default, Origin::Default),
            value => (value, Origin::Environment),
        };
        let applied = match given.to_str() {
            Some(_) => (setting.apply)(self, value),
            None => Err("that is not UTF-8 text".into()),
        };
        self.values.push(Value {
            name: setting.variable,
            value: value.into(),
            origin,
        });
        applied.map_err(|problem| SettingError {
            variable: setting.variable,
            value: value.into(),
            problem,
            choices: (setting.choices)(),
        })
    }

    /// Every field is then set from the table, which alone holds the defaults.
    fn blank() -> Self {
        Self {
            rails: None,
            policy: &POLICIES[0],
            order: Order::Strict,
            timeout: None,
            on_failure: FailureAction::Auto,
            stall_warn: None,
            stats: StatsOutput::Off,
            max_rails: MaxRails::Auto,
            single_copy: false,
            pipelined_copy: false,
            values: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

fn unknown_variable(name: &str) -> String {
    let given = &name.to_ascii_uppercase()[PREFIX.len()..];
    // A name that holds a real one, or is part of one, is nearer than any misspelling.
    let distance = |variable: &&str| {
        let real = &variable[PREFIX.len()..];
        let unrelated = !real.contains(given) && !given.contains(real);
        (unrelated, strsim::damerau_levenshtein(given, real))
    };
    let nearest = TABLE
        .iter()
        .map(|setting| setting.variable)
        .min_by_key(distance);
    let (name, nearest) = (name.escape_debug(), nearest.unwrap_or_default());
    format!("{name} is not a setting, and is ignored; did you mean {nearest}?")
}

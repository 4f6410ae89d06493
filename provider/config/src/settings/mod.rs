//! The `FI_PLAIT_*` settings, typed: each from its variable, or else the site's file, or else its
//! default. A bad value is an error of one line that names the variable, the value and the valid
//! choices; it never falls back to the default.

mod directory;
mod file;
mod table;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::Duration;

use plait_ffi::provider::Provider;
use plait_policies::{Entry, POLICIES};
use serde::Serialize;

use crate::rails::RailList;
pub use directory::StatsDirectory;
pub use file::Line;
use file::{Assignment, SiteFile};
pub use table::{CONFIG, RAILS, Setting, TABLE};

const PREFIX: &str = "FI_PLAIT_";

type Environment = BTreeMap<String, OsString>;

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

/// Where to move bytes by a rail's own reads and writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rdma {
    /// Where that is safe, and registering memory is cheap.
    Auto,
    /// Wherever it is safe.
    On,
    Off,
}

/// How device memory travels.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceMemory {
    /// Directly where a NIC or a peer can map it.
    Auto,
    Staged,
    Off,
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
    Directory(StatsDirectory),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Origin {
    Default,
    File,
    Environment,
}

/// A setting's text, and where that came from.
#[derive(Clone, Debug, Serialize)]
pub struct Value {
    pub name: &'static str,
    pub value: String,
    pub origin: Origin,
    /// Where the site's file sets it, even if a variable overrides that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<Line>,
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
    /// `None` writes them only at the close.
    pub stats_interval: Option<Duration>,
    pub max_rails: MaxRails,
    pub single_copy: bool,
    pub rdma: Rdma,
    pub device_memory: DeviceMemory,
    /// The site's file, which need not exist unless it was named.
    pub config: Option<PathBuf>,
    pub pipelined_copy: bool,
    /// One for each line of [`TABLE`].
    pub values: Vec<Value>,
    /// Lines for stderr, without their prefix: unknown names, and values that may be slips.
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
    /// What this process gets, from its variables and the site's file.
    pub fn from_env() -> Result<Self, SettingError> {
        first_error(Self::with_errors(std::env::vars_os()))
    }

    /// Whether NICs and peers may. fi_mr(3) gives users a variable against that for all providers.
    pub fn maps_device_memory(&self) -> bool {
        let is_disabled =
            std::env::var("FI_HMEM_DISABLE_P2P").is_ok_and(|it| values::switch(&it) == Some(true));
        self.device_memory == DeviceMemory::Auto && !is_disabled
    }

    /// From these variables alone: no file is read. Those of other programs are ignored.
    pub fn from_variables(
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self, SettingError> {
        first_error(Self::read(&by_name(environment), SiteFile::default()))
    }

    /// Reads an environment and the site's file, and goes on past bad values, for a report of them
    /// all. If there is one, only [`Self::values`] and [`Self::warnings`] mean anything.
    pub fn with_errors(
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> (Self, Vec<SettingError>) {
        let environment = by_name(environment);
        Self::read(&environment, Self::site_file(&environment))
    }

    /// Adds the line of the site's file, if the bad value came from there.
    pub fn locate(&self, mut error: SettingError) -> SettingError {
        let value = self.values.iter().find(|it| it.name == error.variable);
        let in_file = value.filter(|value| value.origin == Origin::File);
        if let Some(line) = in_file.and_then(|value| value.file.as_ref()) {
            error.problem = format!("{} (set at {line})", error.problem);
        }
        error
    }

    /// The text that a setting was given, or its default.
    pub fn text_of(&self, setting: &Setting) -> &str {
        let given = self
            .values
            .iter()
            .find(|value| value.name == setting.variable);
        given.map_or(setting.default, |given| &given.value)
    }

    fn site_file(environment: &Environment) -> SiteFile {
        let mut chosen = Self::blank();
        // An error here comes again when the whole table is read.
        let _ = chosen.take(&CONFIG, environment, None);
        let is_named = chosen.values[0].value != CONFIG.default;
        match chosen.config.as_deref().map(SiteFile::read) {
            Some(Ok(file)) => file,
            Some(Err(error)) if is_named || error.kind() != ErrorKind::NotFound => SiteFile {
                problems: vec![format!("it cannot be read: {error}")],
                ..SiteFile::default()
            },
            _ => SiteFile::default(),
        }
    }

    fn read(environment: &Environment, file: SiteFile) -> (Self, Vec<SettingError>) {
        let mut settings = Self::blank();
        settings.warnings = file.warnings;
        let take = |setting: &Setting| {
            let assignment = file.assignments.get(setting.variable);
            settings.take(setting, environment, assignment).err()
        };
        let bad_values: Vec<_> = TABLE.iter().filter_map(take).collect();
        let bad_lines = file.problems.into_iter();
        let bad_lines = bad_lines.map(|problem| settings.refuse(&CONFIG, problem));
        let errors = bad_lines.chain(bad_values).collect();
        let unknown = environment.keys().filter_map(|name| unknown_variable(name));
        settings.warnings.extend(unknown);
        (settings, errors)
    }

    fn take(
        &mut self,
        setting: &Setting,
        environment: &Environment,
        assignment: Option<&Assignment>,
    ) -> Result<(), SettingError> {
        let variable = environment.get(setting.variable);
        let typed = variable.map(|it| it.to_string_lossy()).unwrap_or_default();
        let typed = values::unquoted(typed.trim());
        let (origin, text) = match assignment {
            _ if !typed.is_empty() => match variable.and_then(|it| it.to_str()) {
                Some(_) => (Origin::Environment, Ok(typed.into())),
                None => (
                    Origin::Environment,
                    Err((typed, "that is not UTF-8 text".into())),
                ),
            },
            Some(assignment) => match assignment.value(environment) {
                Ok(value) if value.is_empty() => (Origin::Default, Ok(setting.default.into())),
                value => (
                    Origin::File,
                    value.map_err(|problem| (assignment.text.as_str(), problem)),
                ),
            },
            None => (Origin::Default, Ok(setting.default.into())),
        };
        let (value, applied) = match text {
            Ok(value) => {
                let applied = (setting.apply)(self, &value);
                (value, applied)
            }
            Err((value, problem)) => (value.into(), Err(problem)),
        };
        self.values.push(Value {
            name: setting.variable,
            value,
            origin,
            file: assignment.map(|assignment| assignment.line.clone()),
        });
        applied.map_err(|problem| self.refuse(setting, problem))
    }

    fn refuse(&self, setting: &Setting, problem: String) -> SettingError {
        self.locate(SettingError {
            variable: setting.variable,
            value: self.text_of(setting).into(),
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
            stats_interval: None,
            max_rails: MaxRails::Auto,
            single_copy: false,
            rdma: Rdma::Auto,
            device_memory: DeviceMemory::Auto,
            config: None,
            pipelined_copy: false,
            values: Vec::new(),
            warnings: Vec::new(),
        }
    }
}

fn by_name(
    environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
) -> Environment {
    let variables = environment.into_iter();
    variables
        .map(|(name, value)| (name.into().to_string_lossy().into_owned(), value.into()))
        .collect()
}

fn first_error(
    (settings, errors): (Settings, Vec<SettingError>),
) -> Result<Settings, SettingError> {
    errors.into_iter().next().map_or(Ok(settings), Err)
}

/// The warning for a variable that looks like one of plait's, and is none.
fn unknown_variable(name: &str) -> Option<String> {
    let upper = name.to_ascii_uppercase();
    let is_known = TABLE.iter().any(|setting| setting.variable == name);
    let nearest = nearest_variable(upper.strip_prefix(PREFIX).filter(|_| !is_known)?);
    let name = name.escape_debug();
    Some(format!(
        "{name} is not a setting, and is ignored; did you mean {nearest}?"
    ))
}

/// `given` is in upper case, without the prefix.
fn nearest_variable(given: &str) -> &'static str {
    // A name that holds a real one, or is part of one, is nearer than any misspelling.
    let distance = |variable: &&str| {
        let real = &variable[PREFIX.len()..];
        let unrelated = !real.contains(given) && !given.contains(real);
        (unrelated, strsim::damerau_levenshtein(given, real))
    };
    let variables = TABLE.iter().map(|setting| setting.variable);
    variables.min_by_key(distance).unwrap_or_default()
}

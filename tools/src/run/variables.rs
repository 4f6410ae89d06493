//! The variables that a job gets, in the order of their names.

use std::collections::BTreeMap;
use std::env::{self, VarError};

use anyhow::{Context, Result};

#[derive(Default)]
pub struct Variables {
    values: BTreeMap<String, String>,
    /// For a search path, the entries that were put ahead of the user's and behind them.
    additions: BTreeMap<String, Additions>,
}

#[derive(Default)]
pub struct Additions {
    pub ahead: Vec<String>,
    pub behind: Vec<String>,
}

impl Variables {
    /// Those of this process that concern plait or the providers under it.
    pub fn for_libfabric() -> Result<Self> {
        let mut variables = Self::default();
        for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
            if is_for_libfabric(&name) {
                variables.set(&name, inherited(&name)?.unwrap_or_default());
            }
        }
        Ok(variables)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.values.insert(name.into(), value.into());
    }

    /// Sets it, unless the user has.
    pub fn set_default(&mut self, name: &str, value: &str) -> Result<()> {
        self.set(name, inherited(name)?.unwrap_or(value.into()));
        Ok(())
    }

    /// Adds to a list with colons between its entries.
    pub fn extend_path(&mut self, name: &str, additions: Additions) -> Result<()> {
        let Additions { ahead, behind } = &additions;
        let given = inherited(name)?.unwrap_or_default();
        let is_added = |entry: &&str| ahead.iter().chain(behind).any(|added| added == entry);
        let kept = given
            .split(':')
            .filter(|it| !it.is_empty() && !is_added(it));
        let entries: Vec<&str> = (ahead.iter().map(String::as_str))
            .chain(kept)
            .chain(behind.iter().map(String::as_str))
            .collect();
        self.set(name, entries.join(":"));
        self.additions.insert(name.into(), additions);
        Ok(())
    }

    pub fn additions_to(&self, name: &str) -> Option<&Additions> {
        self.additions.get(name)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        (self.values.iter()).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Those that Open MPI leaves behind unless it is told their names.
    pub fn foreign_to_open_mpi(&self) -> impl Iterator<Item = (&str, &str)> {
        self.iter().filter(|(name, _)| !name.starts_with("OMPI_"))
    }
}

/// Only a name that a shell could export counts, so that names need no quoting anywhere.
pub fn is_for_libfabric(name: &str) -> bool {
    (name.starts_with("FI_") || name.starts_with("PLAIT_MPI_"))
        && (name.bytes()).all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

/// This process's value, unless it is blank.
pub fn inherited(name: &str) -> Result<Option<String>> {
    match env::var(name) {
        Err(VarError::NotPresent) => Ok(None),
        found => {
            let value = found.with_context(|| format!("cannot pass on {name}"))?;
            Ok(Some(value).filter(|value| !value.trim().is_empty()))
        }
    }
}

//! Reads the settings, plans the rails, and tells the user of any trouble with either, once.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use plait_config::{Discovery, Plan, RailPlan, Seat, Settings, StartError, discover};
use plait_ffi::Error;

use crate::log;

/// The plan that an endpoint would start with, as far as that shows before any rail is opened.
pub fn plan(auth_key: Option<&[u8]>) -> Result<Plan, Error> {
    let settings = settings().ok_or(Error::NO_DATA)?;
    let plan = discover(&settings, auth_key).map_err(|error| alert_once(settings.locate(error)));
    let plan = plan.map_err(|()| Error::NO_DATA)?;
    plan.warnings.iter().for_each(alert_once);
    Ok(plan)
}

/// `None` if one is bad.
pub fn settings() -> Option<Settings> {
    let settings = Settings::from_env().map_err(alert_once).ok()?;
    settings.warnings.iter().for_each(alert_once);
    Some(settings)
}

/// This process's plan, and what `open` has made of each of its rails.
pub fn open_rails<T>(
    settings: &Settings,
    auth_key: Option<&[u8]>,
    seat: &Seat,
    open: impl FnMut(&RailPlan) -> Result<T, Error>,
) -> Result<(Plan, Vec<T>), Error> {
    let outcome = Discovery::new(settings, auth_key).open(seat, open);
    let (plan, rails) = outcome.map_err(|error| match error {
        StartError::Setting(error) => {
            alert_once(settings.locate(error));
            Error::INVALID
        }
        StartError::Rail { line, error } => {
            alert_once(line);
            error
        }
    })?;
    plan.warnings.iter().for_each(alert_once);
    Ok((plan, rails))
}

/// Programs ask for the provider many times as they start.
pub fn alert_once(text: impl Display) {
    static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());
    let (text, mut said) = (
        text.to_string(),
        SAID.lock().unwrap_or_else(PoisonError::into_inner),
    );
    if !said.contains(&text) {
        log::alert(&text);
        said.push(text);
    }
}

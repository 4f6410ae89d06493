//! Reads the settings, plans the rails, and tells the user of any trouble with either, once.

use std::fmt::Display;
use std::sync::{Mutex, PoisonError};

use plait_config::{Plan, Settings, discover};
use plait_ffi::Error;

use crate::log;

pub fn load(auth_key: Option<&[u8]>) -> Result<(Settings, Plan), Error> {
    let refuse = |error| {
        alert_once(error);
        Error::NO_DATA
    };
    let settings = Settings::from_env().map_err(refuse)?;
    settings.warnings.iter().for_each(alert_once);
    let plan = discover(&settings, auth_key).map_err(refuse)?;
    plan.warnings.iter().for_each(alert_once);
    Ok((settings, plan))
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

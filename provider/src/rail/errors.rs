//! A provider's errors, as the engine needs to know them.

use plait_config::profile::Profile;
use plait_engine::{RailError, RailRefusal};
use plait_ffi::{CqError, Error, sys};

pub fn rail_error(error: Error) -> RailError {
    RailError {
        code: error.0,
        text: error.to_string().to_lowercase(),
        refused: error.0 == sys::FI_ECONNREFUSED,
        sticks: false,
    }
}

/// Of a call that posts something.
#[inline]
pub fn refusal(profile: &Profile, error: Error) -> RailRefusal {
    if error == Error::AGAIN {
        return RailRefusal::Busy;
    }
    RailRefusal::Failed(RailError {
        sticks: profile.do_errors_stick(),
        ..rail_error(error)
    })
}

pub fn in_own_terms(profile: &Profile, entry: &CqError) -> RailError {
    RailError {
        code: match entry.prov_errno {
            0 => entry.error.0,
            number => number,
        },
        text: entry.text.to_lowercase(),
        refused: profile.is_refusal(entry),
        sticks: profile.do_errors_stick(),
    }
}

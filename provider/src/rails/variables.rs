//! Defaults for other providers' variables.

use plait_config::profile::{LARGEST_SAFE_MESSAGE, Variable};
use plait_engine::limits::MAX_CHUNK;

const _: () = assert!(
    MAX_CHUNK <= LARGEST_SAFE_MESSAGE,
    "the profiles' variables cover every chunk"
);

/// Sets other providers' variables. A user's own values stand.
pub fn set_defaults(variables: impl Iterator<Item = &'static Variable>) {
    for variable in variables {
        // SAFETY: both are C strings. The environment changes only as plait is loaded and in the
        // first `fi_endpoint`, when libfabric's providers and the MPIs change it too, and never
        // from plait's thread.
        unsafe { libc::setenv(variable.name.as_ptr(), variable.value.as_ptr(), 0) };
    }
}

//! Settings and rail lists: any bytes give a value, or an error that names the variable.
#![no_main]

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use plait_config::Settings;
use plait_config::rails::RailList;
use plait_config::settings::TABLE;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let value = OsStr::from_bytes(bytes);
    for setting in TABLE {
        if let Err(error) = Settings::from_variables([(setting.variable, value)]) {
            assert!(error.to_string().contains(setting.variable));
        }
    }
    let name = [b"FI_PLAIT_", bytes].concat();
    let _ = Settings::from_variables([(OsStr::from_bytes(&name), "1")]);

    if let Some(Ok(list)) = value.to_str().map(str::parse::<RailList>) {
        assert_eq!(list.to_string().parse(), Ok(list));
    }
});

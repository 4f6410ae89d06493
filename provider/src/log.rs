//! libfabric's log, which follows `FI_LOG_LEVEL`, and stderr, for what a user must see.

use std::fmt::Display;
use std::io::Write;
use std::sync::OnceLock;

use plait_engine::log::Bridge;
use plait_ffi::provider::Provider;
use plait_ffi::sys;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};

/// Set when libfabric loads the library.
pub static PROVIDER: OnceLock<Provider> = OnceLock::new();

pub fn start(provider: Provider) {
    PROVIDER.get_or_init(|| provider);
    let sink = move |event: &Metadata, text: String| {
        let level = if *event.level() == Level::WARN {
            sys::FI_LOG_WARN
        } else {
            sys::FI_LOG_INFO
        };
        provider.log(
            level,
            event.target(),
            event.line().unwrap_or(0),
            format_args!("{text}"),
        );
    };
    let _ = tracing::subscriber::set_global_default(Bridge {
        level: LevelFilter::INFO,
        sink,
    });
}

macro_rules! log {
    ($level:ident, $($text:tt)*) => {
        if let Some(provider) = $crate::log::PROVIDER.get() {
            provider.log(plait_ffi::sys::$level, module_path!(), line!(), format_args!($($text)*));
        }
    };
}

macro_rules! info {
    ($($text:tt)*) => { $crate::log::log!(FI_LOG_INFO, $($text)*) };
}

macro_rules! warning {
    ($($text:tt)*) => { $crate::log::log!(FI_LOG_WARN, $($text)*) };
}

pub(crate) use {info, log, warning};

pub fn alert(text: impl Display) {
    to_stderr(&format!("plait: {text}\n"));
}

/// In one write, so that the lines of several ranks do not mix.
pub fn to_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

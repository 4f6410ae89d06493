//! libfabric's log, which follows `FI_LOG_LEVEL`, and stderr, for what a user must see.
//!
//! A write can block. So lines that arise under a worker's lock wait in a queue until it is let go,
//! unless the queue is full.

use std::fmt::Display;
use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{LazyLock, Mutex, OnceLock, PoisonError};

use crossbeam_queue::ArrayQueue;
use plait_engine::log::Bridge;
use plait_ffi::provider::Provider;
use plait_ffi::sys;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};

const MOST_WAITING: usize = 256;
const LEVELS: [(Level, sys::fi_log_level); 3] = [
    (Level::DEBUG, sys::FI_LOG_DEBUG),
    (Level::INFO, sys::FI_LOG_INFO),
    (Level::WARN, sys::FI_LOG_WARN),
];

enum Line {
    Alert(String),
    Event(&'static Metadata<'static>, String),
}

static PROVIDER: OnceLock<Provider> = OnceLock::new();
static WAITING: LazyLock<ArrayQueue<Line>> = LazyLock::new(|| ArrayQueue::new(MOST_WAITING));
static HAS_WAITING: AtomicBool = AtomicBool::new(false);
static WRITER: Mutex<()> = Mutex::new(());

/// As libfabric loads the library.
pub fn load(provider: Provider) {
    PROVIDER.get_or_init(|| provider);
}

/// Hands `tracing`'s events to libfabric, up to the level that it has on for plait.
pub fn start() {
    let is_on = |level: &&(Level, _)| {
        PROVIDER
            .get()
            .is_some_and(|provider| provider.log_enabled(level.1))
    };
    if let Some(&(level, _)) = LEVELS.iter().find(is_on) {
        let sink = |event, text| defer(Line::Event(event, text));
        let _ = tracing::subscriber::set_global_default(Bridge {
            level: LevelFilter::from_level(level),
            sink,
        });
    }
}

pub fn alert(text: impl Display) {
    to_stderr(&format!("plait: {text}\n"));
}

pub fn defer_alert(text: String) {
    defer(Line::Alert(text));
}

/// In one write, so that the lines of several ranks do not mix.
pub fn to_stderr(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}

/// Writes the lines that wait, unless another thread is at it.
#[inline(always)]
pub fn flush() {
    if HAS_WAITING.load(Ordering::Relaxed) {
        try_to_write();
    }
}

#[cold]
fn try_to_write() {
    if let Ok(_writer) = WRITER.try_lock() {
        write_waiting();
    }
}

/// Returns only once all lines so far are out.
pub fn flush_and_wait() {
    let _writer = WRITER.lock().unwrap_or_else(PoisonError::into_inner);
    write_waiting();
}

fn defer(mut line: Line) {
    while let Err(refused) = WAITING.push(line) {
        line = refused;
        flush_and_wait();
    }
    HAS_WAITING.store(true, Ordering::Release);
}

#[cold]
fn write_waiting() {
    HAS_WAITING.swap(false, Ordering::Acquire);
    while let Some(line) = WAITING.pop() {
        match line {
            Line::Alert(text) => alert(text),
            Line::Event(event, text) => {
                let level = LEVELS.iter().find(|level| level.0 == *event.level());
                if let Some((provider, level)) = PROVIDER.get().zip(level) {
                    provider.log(
                        level.1,
                        event.target(),
                        event.line().unwrap_or(0),
                        format_args!("{text}"),
                    );
                }
            }
        }
    }
}

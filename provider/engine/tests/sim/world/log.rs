//! Catches the engines' log, for the world that runs on this thread.

use std::cell::RefCell;
use std::sync::Once;

use plait_engine::log::Bridge;
use tracing::level_filters::LevelFilter;
use tracing::{Level, Metadata};

thread_local! {
    static LINES: RefCell<Vec<(Level, String)>> = const { RefCell::new(Vec::new()) };
}

pub fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        let sink = |event: &Metadata, text| {
            LINES.with_borrow_mut(|lines| lines.push((*event.level(), text)))
        };
        let level = LevelFilter::DEBUG;
        tracing::subscriber::set_global_default(Bridge { level, sink }).unwrap();
    });
    take();
}

pub fn take() -> Vec<(Level, String)> {
    LINES.take()
}

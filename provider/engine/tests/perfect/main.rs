//! Tests that need engines but no faults.

mod allocation;
mod cluster;
mod matching;
mod wrap;

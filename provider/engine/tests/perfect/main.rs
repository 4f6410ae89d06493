//! Tests that need engines but no faults.

mod allocation;
mod cluster;
mod matching;
mod on_node;
mod wrap;

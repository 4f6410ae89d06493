//! The real engine over virtual rails and a virtual clock. `docs/testing.md` says how to use it.

mod scenario;
mod seeds;
mod stories;
mod world;

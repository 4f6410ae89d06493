//! What plait learns before it opens anything: its settings, its place in the job, and the rails
//! of this node. The provider and the `plait` command share it, so that they always agree.
#![forbid(unsafe_code)]

pub mod discovery;
pub mod job;
pub mod launcher;
pub mod profile;
pub mod rails;
pub mod settings;
pub mod stats;

pub use discovery::{Discovery, OfferId, PassedOver, Plan, RailPlan, Seat, StartError, discover};
pub use profile::Profile;
pub use settings::{SettingError, Settings};

/// The provider's name in libfabric, and that of its one fabric and domain.
pub const NAME: &str = "plait";

/// The most rails that an endpoint opens, shared memory not counted.
pub const MAX_RAILS: usize = 32;

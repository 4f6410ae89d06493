//! Builds an endpoint's engine from the settings, and reports its statistics at the end.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use plait_config::settings::{Order, StatsOutput};
use plait_config::{Plan, Settings, launcher, stats};
use plait_engine::limits::MAX_EAGER;
use plait_engine::{Address, Config, Engine, LocalRail, MICROS, Nanos, ProgressLoop, RailStats};
use plait_ffi::{Error, InfoRef, sys};

use super::transport::EndpointIo;
use super::tx::Tx;
use crate::domain::{Regions, remote_access};
use crate::rail::Rail;
use crate::shm::TxRings;
use crate::{clock, failure, log, process, setup};

/// What the report at the close needs.
pub struct Record {
    output: StatsOutput,
    policy: &'static str,
    opened: Nanos,
}

/// `auth_key` is the domain's, for an endpoint that has none of its own.
pub fn open(
    info: &InfoRef,
    caps: u64,
    auth_key: Option<&[u8]>,
    regions: Arc<Regions>,
) -> Result<(ProgressLoop<EndpointIo>, Record), Error> {
    let settings = setup::settings().ok_or(Error::INVALID)?;
    let (plan, opened) = open_rails(&settings, info.endpoint_auth_key().or(auth_key))?;
    let (rails, described): (Vec<_>, _) = opened.into_iter().unzip();
    let incarnation = RandomState::new().hash_one((std::process::id(), clock::now())) >> 16;
    let rings = TxRings::new(incarnation, plan.shm, &settings);
    let config = configure(
        &settings,
        &rails,
        described,
        incarnation,
        rings.bootstrap_socket().is_some(),
    );
    let tx = Tx {
        rings,
        rails,
        active_rails: 0,
        regions,
        remote_access: remote_access(caps),
        addresses: None,
        bindings: Default::default(),
        entries: Default::default(),
        tells_sources: caps & sys::FI_SOURCE != 0,
    };
    let record = Record {
        output: settings.stats,
        policy: settings.policy.name,
        opened: clock::now(),
    };
    Ok((
        ProgressLoop::new(Engine::new(config, clock::now()), EndpointIo::new(tx)),
        record,
    ))
}

fn open_rails(
    settings: &Settings,
    auth_key: Option<&[u8]>,
) -> Result<(Plan, Vec<(Rail, LocalRail)>), Error> {
    let mut tcp_port = None;
    let (plan, mut opened) = setup::open_rails(settings, auth_key, |plan| {
        if plan.profile.descriptor_per_peer {
            process::raise_descriptor_limit();
        }
        let (rail, described) = Rail::open(plan.clone(), tcp_port)?;
        tcp_port = tcp_port.or(rail.tcp_port());
        Ok((rail, described))
    })?;
    // A rail that was far is near if the nearer ones would not open.
    for ((_, described), planned) in opened.iter_mut().zip(&plan.rails) {
        described.near = planned.near;
    }
    Ok((plan, opened))
}

fn configure(
    settings: &Settings,
    rails: &[Rail],
    described: Vec<LocalRail>,
    incarnation: u64,
    shares_memory: bool,
) -> Config {
    const NUMBER_MASK: u32 = 0xff_ffff;
    let (rank, pid) = (launcher::rank(), std::process::id());
    Config {
        address: Address {
            incarnation,
            network_stack: network_stack() & NUMBER_MASK,
            shares_memory,
            has_rank: rank.is_some(),
            number: rank.unwrap_or(pid) & NUMBER_MASK,
            host: launcher::host_name(),
            contacts: rails.iter().map(|rail| rail.home().clone()).collect(),
        },
        rank_on_node: launcher::local_rank().or(rank).unwrap_or(pid),
        rails: described,
        policy: (settings.policy.build)(),
        is_ordered: settings.order == Order::Strict,
        eager_limit: rails
            .iter()
            .map(|rail| rail.profile.eager_limit)
            .fold(MAX_EAGER, usize::min),
        timeout: settings.timeout.map(|time| time.as_nanos() as Nanos),
        stall_warn: settings.stall_warn.map(|time| time.as_nanos() as Nanos),
        on_failure: failure::choose(settings.on_failure),
    }
}

/// Only a hint: a wrong match costs one call at a socket that is not there.
fn network_stack() -> u32 {
    let boot = std::fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| launcher::host_name().into());
    let namespace = std::fs::read_link("/proc/self/ns/net").unwrap_or_default();
    let bytes = boot.iter().chain(namespace.as_os_str().as_encoded_bytes());
    let hash = bytes.fold(0_u64, |hash, &byte| {
        (hash ^ u64::from(byte))
            .wrapping_mul(0x9e37_79b9_7f4a_7c15)
            .rotate_left(23)
    });
    (hash >> 24) as u32
}

impl Record {
    /// Only the first call reports.
    pub fn report(&mut self, core: &ProgressLoop<EndpointIo>) {
        match std::mem::replace(&mut self.output, StatsOutput::Off) {
            StatsOutput::Off => {}
            StatsOutput::Stderr => log::to_stderr(&self.stats(core).table()),
            StatsOutput::Directory(directory) => {
                let stats = self.stats(core);
                if let Err(error) = stats.write_to(&directory) {
                    log::alert(error);
                    log::to_stderr(&stats.table());
                }
            }
        }
    }

    fn stats(&self, core: &ProgressLoop<EndpointIo>) -> stats::Stats {
        let counts = core.engine.stats();
        let named = |name: &str, rail: &RailStats| stats::RailStats {
            name: name.into(),
            bytes_sent: rail.bytes_sent,
            bytes_received: rail.bytes_received,
            messages_sent: rail.messages_sent,
            messages_received: rail.messages_received,
            speed_mbit: rail.bytes_per_ns.map(|speed| (speed * 8000.0).round()),
            failovers: rail.failovers,
            replays: rail.replays,
            reopens: rail.reopens,
        };
        let rails = core
            .transport
            .tx
            .rails
            .iter()
            .zip(&counts.rails)
            .map(|(rail, counts)| named(&rail.label, counts));
        stats::Stats {
            seconds: (clock::now() - self.opened) as f64 / 1e9,
            sends: counts.sends,
            receives: counts.receives,
            reads: counts.reads,
            writes: counts.writes,
            atomics: counts.atomics,
            reordered: counts.reordered,
            deepest_reorder_bytes: counts.deepest_reorder_bytes,
            longest_reorder_wait_us: counts.longest_reorder_wait / MICROS,
            peak_unexpected_bytes: counts.peak_unexpected_bytes,
            data_packets: counts.data_packets,
            probes: counts.probes,
            failovers: counts.rails.iter().map(|rail| rail.failovers).sum(),
            replays: counts.rails.iter().map(|rail| rail.replays).sum(),
            rails: std::iter::once(named("shm", &counts.shared_memory))
                .chain(rails)
                .collect(),
            ..stats::Stats::new(self.policy)
        }
    }
}

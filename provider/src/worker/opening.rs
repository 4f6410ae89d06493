//! Builds an endpoint's engine from the settings.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use plait_config::settings::Order;
use plait_config::{Plan, Seat, Settings, launcher};
use plait_engine::limits::MAX_EAGER;
use plait_engine::{Address, Config, Engine, LocalRail, Nanos, ProgressLoop, RailId};
use plait_ffi::{Error, InfoRef, sys};

use super::record::Record;
use super::transport::EndpointIo;
use super::tx::Tx;
use crate::device::{self, Copier};
use crate::domain::{Regions, remote_access};
use crate::rail::Rail;
use crate::shm::TxRings;
use crate::{clock, failure, process, setup};

/// `auth_key` is the domain's, for an endpoint that has none of its own.
pub fn open(
    info: &InfoRef,
    caps: u64,
    auth_key: Option<&[u8]>,
    regions: Arc<Regions>,
) -> Result<(ProgressLoop<EndpointIo>, Record), Error> {
    let settings = setup::settings().ok_or(Error::INVALID)?;
    let driver = device::driver_for(caps);
    let allows_direct = settings.maps_device_memory();
    let gpu = driver.and_then(|driver| driver.pci_address(driver.current_device()?));
    let seat = Seat::of_this_process().beside_gpu(gpu.as_deref());
    let auth_key = info.endpoint_auth_key().or(auth_key);
    let (plan, opened) = open_rails(
        &settings,
        auth_key,
        &seat,
        driver.is_some() && allows_direct,
    )?;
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
        copier: driver.map(|driver| Box::new(Copier::new(driver, allows_direct))),
        active_rails: 0,
        regions,
        remote_access: remote_access(caps),
        addresses: None,
        bindings: Default::default(),
        entries: Default::default(),
        tells_sources: caps & sys::FI_SOURCE != 0,
    };
    let record = Record::new(&settings, &tx.rails[..plan.all_rails().count()]);
    Ok((
        ProgressLoop::new(Engine::new(config, clock::now()), EndpointIo::new(tx)),
        record,
    ))
}

fn open_rails(
    settings: &Settings,
    auth_key: Option<&[u8]>,
    seat: &Seat,
    wants_hmem: bool,
) -> Result<(Plan, Vec<(Rail, LocalRail)>), Error> {
    let mut tcp_port = None;
    let (plan, mut opened) = setup::open_rails(settings, auth_key, seat, |plan| {
        if plan.profile.descriptor_per_peer {
            process::raise_descriptor_limit();
        }
        let (rail, described) = Rail::open(plan.clone(), settings.rdma, wants_hmem, tcp_port)?;
        tcp_port = tcp_port.or(rail.tcp_port());
        Ok((rail, described))
    })?;
    // A rail that was far is near if the nearer ones would not open, and likewise for a standby.
    for ((_, described), planned) in opened.iter_mut().zip(plan.all_rails()) {
        described.near = planned.near;
        described.port.is_standby = planned.is_standby;
    }
    let mut planned = Vec::from_iter(plan.all_rails());
    if let Some(place) = place_for_standby(&opened, plan.rails.len()) {
        opened[place..=plan.rails.len()].rotate_right(1);
        planned[place..=plan.rails.len()].rotate_right(1);
    }
    for (port, rail) in (0..).map(RailId).zip(planned) {
        for alias in &rail.aliases {
            match Rail::open(
                rail.at_address_of(alias),
                settings.rdma,
                wants_hmem,
                tcp_port,
            ) {
                Ok((alias, mut described)) => {
                    described.port.alias_of = Some(port);
                    opened.push((alias, described));
                }
                Err(error) => tracing::warn!("{} leaves an address unused: {error}", rail.label),
            }
        }
    }
    Ok((plan, opened))
}

/// Where the first standby rail must move to be among the address's contacts, if it must and can.
/// Peers can then meet even if no other rail works by then.
fn place_for_standby(opened: &[(Rail, LocalRail)], primaries: usize) -> Option<usize> {
    let standby = opened.get(primaries)?.0.home();
    let fits = |place: &usize| {
        let ahead = opened[..*place].iter().map(|(rail, _)| rail.home());
        let address = Address {
            host: launcher::host_name(),
            contacts: ahead.chain([standby]).cloned().collect(),
            ..Address::default()
        };
        Address::decode(&address.encode()).is_ok_and(|it| it.contacts.len() > *place)
    };
    (2..=primaries).rev().find(fits)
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

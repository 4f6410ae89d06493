//! All that plait knows of other providers. Code elsewhere asks a rail's [`Profile`] how it
//! behaves, and never tests a provider's name.

mod hmem;
pub(crate) mod kinds;
mod rdma;
mod variables;

use std::ops::Range;
use std::time::Duration;

use plait_ffi::{API_VERSION, CqError, Error, library_version, provider, sys};

use rdma::{CXI_VARIABLES, Fitness};
pub use variables::{LARGEST_SAFE_MESSAGE, Variable, variables_at_load};
use variables::{
    RXM_FEW_RECEIVES, RXM_NO_RENDEZVOUS, RXM_NO_SEGMENTS, RXM_SHARED_RECEIVES, SMALL_TCP_BUFFERS,
};

/// How the rails of one provider are found, opened, driven and closed.
#[derive(Debug)]
pub struct Profile {
    /// Names as libfabric has them. A `*` stands for any text.
    providers: &'static [&'static str],

    /// The API version to ask for, where the loaded library has it. Up to 1.18 no struct that plait
    /// fills in is longer than in the headers of 1.17; from 1.19 on `fi_mr_attr` is.
    pub api_version: u32,
    /// What to ask of it.
    pub caps: u64,
    /// The modes of registration to offer it.
    pub mr_mode: i32,
    /// It takes an `auth_key`, even if it states no size for one unasked.
    pub takes_auth_key: bool,
    /// What an error means when a rail is listed but will not open, and the cure.
    pub open_errors: &'static [(Error, &'static str)],

    /// It has a rail for each network interface, and not for each of its domains.
    pub rail_per_interface: bool,
    /// A domain without an IP address is of no use.
    pub needs_ip: bool,
    /// Domains of such a name repeat others. A `*` stands for any text.
    repeated_domains: Option<&'static str>,
    /// An endpoint picks its NIC by itself, whatever its domain, so all domains make one rail.
    pub picks_its_nic: bool,
    /// It should offer each of the kernel's RDMA devices, so the user is told of any that it does not.
    pub serves_rdma_devices: bool,
    /// The kernel's routes choose the link, so two rails may turn out to be one.
    pub routed_by_kernel: bool,
    /// An endpoint is costly, so a node's ranks share its NICs out. NICs without an IP address
    /// must then all reach each other, unless `fabric_is_subnet`.
    pub shared_among_ranks: bool,
    /// A fabric's name is that of a subnet, which may not be routed to the others.
    pub fabric_is_subnet: bool,

    pub variables: &'static [Variable],
    /// Each peer costs a file descriptor.
    pub descriptor_per_peer: bool,
    /// An endpoint's rails try for one port number: addresses that differ little fit more to a name.
    pub shares_port_number: bool,
    /// A domain is unsafe once an endpoint has closed in it, so each opening has its own.
    pub domain_per_opening: bool,

    /// Receive buffers to keep posted.
    pub posted_receives: usize,
    /// Larger messages go by rendezvous. An endpoint takes the least of its rails' limits.
    pub eager_limit: usize,
    /// A larger message costs the provider's own rendezvous, so no packet is larger.
    pub packet_limit: usize,
    /// Whether to move chunks by its RDMA.
    rdma: Fitness,
    /// A region that is closed takes writes for as long as it is cached.
    pub cache_outlives_close: bool,
    /// Under a shared receive queue it takes a write's remote CQ data for a message (`vrb_poll_cq`).
    /// So a notice follows each write, and the connection keeps them in order.
    pub loses_write_data: bool,
    /// It registers buffers by itself, through the cache that `fi_mr_reg` fills. A look-up hits only
    /// if one entry holds the whole range, so the buffer is registered ahead of its chunks.
    pub caches_unasked: bool,
    /// A poll is a system call, so an idle rail waits for its turn.
    pub polled_only_while_busy: bool,
    /// Any queue of a domain tells of all its arrivals, so the one that is read needs no wait object.
    pub separate_wait_queue: bool,
    /// For a provider whose descriptors do not tell of everything, such as new connections.
    pub longest_sleep: Option<Duration>,
    /// Its addresses are plain TCP listeners, so a connection shows whether the wire works.
    pub connect_probes: bool,
    /// It may have errors to report that belong to no operation.
    pub has_events: bool,
    /// The parts of an address that tell endpoints apart. The rest may be zero. Empty for all.
    pub address_parts: &'static [Range<usize>],
    /// An endpoint takes the opaque address that it is given as its source.
    pub chooses_address: bool,

    /// Besides `FI_ECONNREFUSED`, the errors which say that no endpoint is at an address.
    refusals: &'static [Refusal],
    /// The versions of libfabric in which a connection stays broken after an error.
    errors_stick: Versions,
    /// After an error, it may hold back for ever what is sent to that peer.
    pub leaves_gaps: bool,
    /// Under `FI_AV_REMOVE_CLEANUP`, removing an address ends its connection.
    resets_by_removal: bool,

    /// An address may be removed while its peer lives, and inserted again.
    pub removes_addresses: bool,
    /// It corrupts its heap if a connection ends within an unexpected tagged message.
    pub mishandles_late_chunks: bool,
    /// It crashes if it closes with a message unread.
    pub drain_before_close: bool,
    /// As it closes, it forgets the sockets that it has accepted and not heard from.
    pub leaks_accepted_sockets: bool,
    /// It keeps a record of everyone who has ever connected, until its endpoint closes.
    pub remembers_callers: bool,
}

#[derive(Debug)]
enum Refusal {
    ProvErrno(i32),
    /// Within what `fi_cq_strerror` says, where only a driver's header has the number.
    Text(&'static str),
}

type Versions = Range<u32>;
const ALWAYS: Versions = 0..u32::MAX;
const NEVER: Versions = 0..0;
const BEFORE_1_18: Versions = 0..sys::version(1, 18);
const SINCE_1_18: Versions = BEFORE_1_18.end..u32::MAX;

/// The first that matches counts.
static PROFILES: [Profile; 11] = [
    Profile {
        providers: &["tcp", "net"],
        variables: &[SMALL_TCP_BUFFERS],
        separate_wait_queue: true,
        mishandles_late_chunks: true,
        remembers_callers: true,
        ..OVER_TCP
    },
    Profile {
        providers: &["tcp;ofi_rxm", "net;ofi_rxm"],
        variables: &[RXM_NO_SEGMENTS, RXM_NO_RENDEZVOUS],
        ..OVER_TCP
    },
    OVER_TCP,
    Profile {
        providers: &["verbs;ofi_rxm"],
        // It connects through the RDMA connection manager.
        needs_ip: true,
        serves_rdma_devices: true,
        variables: &[RXM_NO_SEGMENTS, RXM_SHARED_RECEIVES, RXM_FEW_RECEIVES],
        rdma: Fitness::Good,
        cache_outlives_close: true,
        loses_write_data: true,
        errors_stick: 0..sys::version(1, 19),
        resets_by_removal: true,
        ..OVER_VERBS
    },
    OVER_VERBS,
    Profile {
        providers: &["*;ofi_rxm"],
        variables: &[RXM_NO_SEGMENTS],
        ..IN_SOFTWARE
    },
    IN_SOFTWARE,
    Profile {
        providers: &["cxi"],
        takes_auth_key: true,
        open_errors: &[(Error::NOT_IMPLEMENTED, NO_VNI)],
        packet_limit: 18_433,
        rdma: Fitness::Costly(CXI_VARIABLES),
        chooses_address: true,
        refusals: &[
            Refusal::Text("PTLTE_NOT_FOUND"),
            Refusal::Text("VNI_NOT_FOUND"),
        ],
        shared_among_ranks: true,
        ..UNKNOWN
    },
    Profile {
        providers: &["efa"],
        // Under 1.17 it leaves RDMA reads off on older devices, and aborts on a newer one that has none.
        api_version: sys::version(1, 18),
        // Without FI_LOCAL_COMM its own shared memory stays off, which would cost it its wait
        // descriptor. Ranks of one node still reach each other through the NIC.
        caps: UNKNOWN.caps | sys::FI_REMOTE_COMM,
        // It takes FI_MR_LOCAL if that is offered, and then keeps no registration cache.
        mr_mode: UNKNOWN.mr_mode & !sys::FI_MR_LOCAL,
        // The GID and the queue pair's number, and its key. The rest is padding and a pointer.
        address_parts: &[0..18, 20..24],
        leaves_gaps: true,
        rdma: Fitness::Costly(&[]),
        caches_unasked: false,
        // EFA_IO_COMP_STATUS_REMOTE_ERROR_BAD_DEST_QPN
        refusals: &[Refusal::ProvErrno(9)],
        shared_among_ranks: true,
        ..UNKNOWN
    },
    Profile {
        providers: &["opx"],
        picks_its_nic: true,
        rdma: Fitness::Unsafe,
        ..UNKNOWN
    },
    Profile {
        providers: &["psm3"],
        takes_auth_key: true,
        repeated_domains: Some("autoselect_one:*"),
        shared_among_ranks: true,
        fabric_is_subnet: true,
        rdma: Fitness::Unsafe,
        ..UNKNOWN
    },
];

/// Any other provider is taken for an RDMA NIC's that keeps libfabric's rules.
const UNKNOWN: Profile = Profile {
    providers: &[],
    api_version: API_VERSION,
    caps: sys::FI_MSG | sys::FI_TAGGED,
    mr_mode: sys::FI_MR_LOCAL
        | sys::FI_MR_VIRT_ADDR
        | sys::FI_MR_ALLOCATED
        | sys::FI_MR_PROV_KEY
        | sys::FI_MR_ENDPOINT,
    takes_auth_key: false,
    open_errors: &[],
    rail_per_interface: false,
    needs_ip: false,
    repeated_domains: None,
    picks_its_nic: false,
    serves_rdma_devices: false,
    routed_by_kernel: false,
    shared_among_ranks: false,
    fabric_is_subnet: false,
    variables: &[],
    descriptor_per_peer: false,
    shares_port_number: false,
    domain_per_opening: false,
    posted_receives: 64,
    // Where a NIC places bytes by itself, a copy stops paying sooner than over a socket.
    eager_limit: 16 << 10,
    packet_limit: 16 << 10,
    rdma: Fitness::Good,
    cache_outlives_close: false,
    loses_write_data: false,
    caches_unasked: true,
    polled_only_while_busy: false,
    separate_wait_queue: false,
    longest_sleep: Some(Duration::from_millis(10)),
    connect_probes: false,
    has_events: true,
    address_parts: &[],
    chooses_address: false,
    refusals: &[],
    errors_stick: NEVER,
    leaves_gaps: false,
    resets_by_removal: false,
    removes_addresses: false,
    mishandles_late_chunks: false,
    drain_before_close: false,
    leaks_accepted_sockets: false,
    remembers_callers: false,
};

/// Its own code may carry out a write, and go on after the region has closed.
const IN_SOFTWARE: Profile = Profile {
    providers: &["*;ofi_rxd", "sockets", "shm", "psm2", "ucx"],
    rdma: Fitness::Unsafe,
    caches_unasked: false,
    ..UNKNOWN
};

const OVER_TCP: Profile = Profile {
    providers: &["tcp;*", "net;*"],
    rail_per_interface: true,
    routed_by_kernel: true,
    descriptor_per_peer: true,
    shares_port_number: true,
    domain_per_opening: true,
    // A socket buffers by itself, and few buffers stay in the cache.
    posted_receives: 16,
    eager_limit: 64 << 10,
    packet_limit: usize::MAX,
    polled_only_while_busy: true,
    longest_sleep: None,
    connect_probes: true,
    has_events: false,
    removes_addresses: true,
    leaks_accepted_sockets: true,
    ..IN_SOFTWARE
};

const OVER_VERBS: Profile = Profile {
    providers: &["verbs;*"],
    repeated_domains: Some("*-xrc"),
    shared_among_ranks: true,
    drain_before_close: true,
    ..IN_SOFTWARE
};

const NO_VNI: &str = "the job has no VNI; have the launcher set SLINGSHOT_VNIS, SLINGSHOT_DEVICES \
    and SLINGSHOT_SVC_IDS, as srun --network=single_node_vni does for a job on one node";

impl Profile {
    /// `provider` is as libfabric has it, layers and all.
    pub fn of(provider: &str) -> &'static Self {
        PROFILES
            .iter()
            .find(|profile| profile.providers.iter().any(|it| matches(it, provider)))
            .unwrap_or(&UNKNOWN)
    }

    /// Whether a domain is only another view of those that are listed beside it.
    pub fn repeats_others(&self, domain: &str) -> bool {
        self.repeated_domains.is_some_and(|it| matches(it, domain))
    }

    /// Whether the error says that no endpoint is at the address.
    pub fn is_refusal(&self, entry: &CqError) -> bool {
        let fits = |refusal: &Refusal| match *refusal {
            Refusal::ProvErrno(number) => entry.prov_errno == number,
            Refusal::Text(text) => entry.text.contains(text),
        };
        entry.error.0 == sys::FI_ECONNREFUSED || self.refusals.iter().any(fits)
    }

    pub fn do_errors_stick(&self) -> bool {
        self.errors_stick.contains(&library_version())
    }

    /// Whether one peer's connection can be ended alone.
    pub fn can_reset(&self) -> bool {
        self.resets_by_removal && provider::removal_ends_connections()
    }
}

/// A `*` in `pattern` stands for any text.
fn matches(pattern: &str, name: &str) -> bool {
    match pattern.split_once('*') {
        Some((start, end)) => name.starts_with(start) && name.ends_with(end),
        None => name == pattern,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_layered_provider_keeps_the_ways_of_its_core() {
        for provider in ["tcp", "net", "tcp;ofi_rxm", "net;ofi_rxm", "tcp;other"] {
            let profile = Profile::of(provider);
            assert!(profile.domain_per_opening, "{provider}");
            assert_eq!(profile.separate_wait_queue, !provider.contains(';'));
        }
        for provider in ["verbs;ofi_rxm", "verbs;ofi_rxd"] {
            assert!(Profile::of(provider).drain_before_close, "{provider}");
        }
        for provider in ["cxi", "efa", "tcpx", "other;ofi_rxm"] {
            let profile = Profile::of(provider);
            assert!(!profile.domain_per_opening && !profile.drain_before_close);
        }
    }
}

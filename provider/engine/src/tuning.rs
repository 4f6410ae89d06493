//! Times and sizes that one end may change alone. What both ends rely on is in `limits`; a path's
//! health, trial and window keep theirs beside their state.

use crate::ids::{MICROS, MILLIS, Nanos, SECONDS};
use crate::limits::MAX_EAGER;

// Polling.

/// While all traffic is in rings and on NICs, this many polls in a row look at neither the clock nor
/// other rails, provided that the last such run took no longer than [`SPINNING`].
pub const QUICK_POLLS: u32 = 16;
/// As that, while a socket has traffic: each poll is then a system call.
pub const QUICK_SOCKET_POLLS: u32 = 3;
pub const SPINNING: Nanos = 10 * MICROS;
/// Where such a run took less than this, the caller does no work between its polls. Each then looks at
/// the sockets so many times.
pub const BARE_SPINNING: Nanos = 5 * MICROS;
pub const LINGERING_LOOKS: u32 = 4;
/// A program that only sends still makes progress this often.
pub const SENDERS_PROGRESS: Nanos = 200 * MICROS;
/// On NICs, also after so many packets: their buffers then come back while they are in the cache.
pub const SENDERS_PACKETS: u64 = 8;

// Sending.

/// How soon to try again what a rail or a ring had no room for.
pub const RETRY: Nanos = 200 * MICROS;
/// Sends that follow each other more closely than this belong to one batch.
pub const BATCH_GAP: Nanos = 10 * MICROS;
/// The length from which a batch counts as long.
pub const LONG_BATCH: u32 = 8;

pub struct Batching {
    /// Sends of a batch that leave one by one: after a short batch, and after a long one.
    pub lone_sends: [u32; 2],
    /// What is held leaves once it is this much. The count is a power of two.
    pub most_sends: u32,
    pub most_bytes: usize,
}

/// A packet costs a system call, so it is worth filling.
pub const SOCKET_BATCHING: Batching = Batching {
    lone_sends: [2, 1],
    most_sends: 1 << 31,
    most_bytes: MAX_EAGER,
};
/// A packet costs as much as a few sends, and the receiver can work on it while the next is filled.
pub const NIC_BATCHING: Batching = Batching {
    lone_sends: [LONG_BATCH, 3],
    most_sends: 16,
    most_bytes: 8 << 10,
};

/// The most that may be sent on the fast path, or be on its path already.
pub const FAST_PATH_BYTES: usize = 1024;
/// So much on a path's account changes no choice of path.
pub const NEGLIGIBLE_BACKLOG: usize = 256;
/// How long the fast path goes on without asking the policy.
pub const CACHED_PATH_TIME: Nanos = MILLIS;
/// Less than this in the control lane is CTS frames and short replies, which must not queue.
pub const BULK_CONTROL: usize = 4096;
/// What may queue behind a full ring.
pub const SHM_BACKLOG: usize = 256 << 10;
/// After so much of a peer's messages has been pulled, its ring is read again. Or the ring would stay
/// full, and a stream that has once turned to rendezvous would never turn back.
pub const PULLED_BETWEEN_POLLS: usize = 64 << 10;
/// What a fetch may keep in the control lane of a link over rails.
pub const PIECE_BACKLOG: usize = 1 << 20;
/// A rest this small is not worth a CTS of its own. A larger one may be a slow rail's share.
pub const SLIVER: usize = 8 << 10;

/// The least message that is worth splitting over paths.
pub const LEAST_SEGMENTED: usize = 8 << 10;
/// The bytes that both ends together copy in a nanosecond.
pub const COPIED_PER_ROUND_TRIP_NS: usize = 8;
/// What one more piece costs: system calls at both ends, or a NIC's descriptor and completion.
pub const SOCKET_PACKET_COST: Nanos = 10 * MICROS;
pub const SOCKET_CHUNK_COST: Nanos = 30 * MICROS;
pub const NIC_PIECE_COST: Nanos = 400;
/// How long a NIC's peer may take to see a packet and report it.
pub const UNREPORTED_TIME: Nanos = 20 * MICROS;
/// NICs count as sound while their share of their nominal speed is at least this part of the best's,
/// and as equally near while the best's latency is this part of theirs.
pub const NIC_NOISE: f64 = 0.6;
/// So much more says nothing either: a NIC with no traffic is timed only by pings, which wait for a poll.
pub const NIC_JITTER: Nanos = 5 * MICROS;
/// So many bytes of CTS frames leave at once, so that a NIC's peer can begin.
pub const EARLY_CTS_BYTES: usize = 512;
/// A large buffer is registered in spans of this size, so that its first bytes leave soon.
pub const REGISTERED_SPAN: usize = 64 << 20;

// Device memory.

/// In each direction. With the I/O's own one they pin less than 64 MiB.
pub const MOST_STAGES: usize = 62;
/// After so long with no stage coming free, bytes are fetched.
pub const STAGE_PATIENCE: Nanos = 200 * MILLIS;
/// For so long a device that ends no copy excuses its chunks. Then the peer's own deadline begins.
pub const DEVICE_PATIENCE: Nanos = 60 * SECONDS;
/// A staged message is cut into so many chunks, since nothing overlaps the first copies and the
/// last. But a copy of less than the least is mostly the driver's call.
pub const PIPELINE_STEPS: usize = 64;
pub const LEAST_STAGED: usize = 128 << 10;
/// What one copy moves of a fetch, so that not each piece waits for the device.
pub const FETCH_BLOCK: usize = 256 << 10;

// Reads by the NIC.

/// A region is exposed in aligned spans of this size, each after so many reads by one peer.
pub const EXPOSED_SPAN: usize = 4 << 20;
pub const READS_BEFORE_EXPOSURE: u32 = 4;
/// The spans that are known of one peer, and the regions that are exposed to one.
pub const MOST_EXPOSURES: usize = 32;
/// How long the close of a region waits for a peer to forget it.
pub const CONCEAL_PATIENCE: Nanos = SECONDS;

// Acknowledgements and credit.

pub const ACK_DELAY: Nanos = 250 * MICROS;
pub const ACK_BYTES: usize = 64 << 10;
pub const ACK_PACKETS: usize = 64;
/// So many packets may always be on their way to a peer with one path, where no better one could
/// take them. Fewer may wait longer for their acknowledgement, since their sender is not held up.
pub const FEW_PACKETS: usize = 3;
/// So an acknowledgement waits for at most 100 ms, and one pause of a peer counts for little.
pub const LONGEST_LAG: Nanos = 50 * MILLIS;
pub const FIRST_CREDIT_REQUEST: Nanos = MILLIS;
pub const LONGEST_CREDIT_REQUEST_PAUSE: Nanos = 16 * MILLIS;
/// A peer that has left a question open for this long is not asked for credit.
pub const CREDIT_REQUEST_PATIENCE: Nanos = 100 * MILLIS;
/// An application that was peeking or refused this lately still is.
pub const LATELY: Nanos = 250 * MILLIS;

// Opening links and paths.

/// How soon to call again at a bootstrap socket that was full.
pub const RING_RETRY: Nanos = MILLIS;
/// A transfer of this size gains from every rail. So much in packets is worth a look.
pub const WORTH_SPREADING: usize = 128 << 10;
/// What a small packet counts as, so that a long talk in them finds the quickest path too.
pub const LEAST_PACKET_WEIGHT: usize = 4 << 10;
/// So many busy peers for each rail keep the rails evenly busy with one path each.
pub const PEERS_TO_FILL_A_RAIL: u64 = 4;
/// The least that a first contact gets before another path is tried.
pub const LEAST_CONTACT_TIME: Nanos = 100 * MILLIS;
/// It gets this many times as long while its rail carries other peers' traffic.
pub const BUSY_RAIL_CONTACT_FACTOR: Nanos = 16;
/// How long a peer with no rail in common has to call on one that its address had no room for.
pub const NO_RAIL_PATIENCE: Nanos = 2 * SECONDS;
pub const FIRST_RTT_PROBE: Nanos = MILLIS;
pub const LAST_RTT_PROBE_PAUSE: Nanos = 256 * MILLIS;
/// Small packets on a path so many times slower than another cast doubt on that one's round trip.
pub const SECOND_LOOK_RATIO: f64 = 6.0;
pub const LONGEST_SECOND_LOOK_PAUSE: Nanos = SECONDS;
/// Packets between two RTT probes, so that those cost little beside the traffic that they serve.
pub const RTT_PROBE_PACKETS: u64 = 64;

// Finding faults.

/// The longest that a peer which is needed goes unasked.
pub const LONGEST_KEEPALIVE: Nanos = SECONDS;
/// Keepalives in each timeout, at least.
pub const KEEPALIVES: u64 = 4;
/// A peek shows interest in its source for this long.
pub const PEEK_INTEREST: Nanos = 2 * SECONDS;
/// Paths to a peer are looked after for this long after it was last needed.
pub const AFTERCARE: Nanos = 10 * SECONDS;
/// A timer this late means that this process was not running.
pub const OVERSLEPT: Nanos = 250 * MILLIS;
/// How often a silent peer on this node is checked for having gone.
pub const GONE_CHECK: Nanos = 100 * MILLIS;
/// How much longer a path may be silent while its rail carries other peers' traffic.
pub const BUSY_RAIL_FACTOR: Nanos = 4;
/// Between two rounds of pings to a peer that answers on other paths.
pub const CORROBORATION_PAUSE: Nanos = 5 * MILLIS;
/// Rounds that go unanswered before another path is opened.
pub const ROUNDS_BEFORE_OPENING: u32 = 2;
/// Answer timeouts between two tests that a peer's alarms bring about.
pub const ALARM_PAUSE: Nanos = 4;
/// How long a packet may lag behind later ones on its path before it counts as lost.
pub const REORDER_PATIENCE: Nanos = 10 * MILLIS;
/// How long a chunk may be missing on a path that carries pongs.
pub const CHUNK_PATIENCE: Nanos = SECONDS;
/// How long a pong is tried on a busy rail. The peer asks again.
pub const PONG_PATIENCE: Nanos = 100 * MILLIS;
/// How long a path may be out before the user is told, and a new one before spares are tried.
/// Both grow with the peer's answer timeout, once that passes [`QUICK_PEER`].
pub const OUTAGE: Nanos = 500 * MILLIS;
pub const NO_CONTACT: Nanos = SECONDS;
pub const QUICK_PEER: Nanos = 100 * MILLIS;
pub const STALL_SCAN: Nanos = 100 * MILLIS;

// Getting buffers back, and reopening rails.

/// How long a rail has to give up a chunk that will not arrive.
pub const CANCEL_GRACE: Nanos = 10 * MILLIS;
/// How long a rail may hold a chunk that the peer has said it has.
pub const SEND_COMPLETION_GRACE: Nanos = 100 * MILLIS;
/// How long the chunks on a path that is shed may be overdue.
pub const SHED_GRACE: Nanos = 50 * MILLIS;
/// After an error the peer has this long to say what became of the chunks. To reopen at once
/// would break this rail's other connections, and their peers would do the same.
pub const NEWS_GRACE: Nanos = 50 * MILLIS;
/// How often a path is looked at while it waits for its rail to give chunks back.
pub const DRAIN_CHECK: Nanos = MILLIS;
/// How long an old connection has to recover once the wire works. The leader reopens first,
/// which mends the path for both.
pub const LEADER_GRACE: Nanos = 200 * MILLIS;
pub const FOLLOWER_GRACE: Nanos = 600 * MILLIS;
/// The most that is added to that for the sake of a rail's other peers, if it has had any lately.
pub const BUSY_RAIL_GRACE: Nanos = 3 * SECONDS;
pub const BUSY_RAIL_MEMORY: Nanos = SECONDS;
/// How long a rail has to give chunks back once it has reset their connection.
pub const RESET_GRACE: Nanos = 50 * MILLIS;
/// How long the peers have to acknowledge that a NIC's endpoint is withdrawn, and how long it then
/// stays open for what they had sent before.
pub const WITHDRAWAL_PATIENCE: Nanos = 500 * MILLIS;
pub const WITHDRAWAL_SETTLING: Nanos = 5 * MILLIS;
/// How long nothing is sent to an endpoint that was withdrawn. cxi's close may take 6 s.
pub const LONGEST_CLOSE: Nanos = 8 * SECONDS;
/// A rail that is being reopened refuses for a moment, and may refuse many packets in it. A NIC may
/// also refuse at an address that its peer has left, until the news comes.
pub const SOCKET_REFUSAL: Nanos = 50 * MILLIS;
pub const NIC_REFUSAL: Nanos = 2 * SECONDS;
/// From an error of a whole rail to its reopening, and from a reopening that failed to the next.
pub const BROKEN_RAIL_PAUSE: Nanos = 100 * MILLIS;
pub const REOPEN_RETRY: Nanos = SECONDS;

// Peers that go.

/// A session is idle once nothing has moved for this long. The looks at it then thin out.
pub const IDLE_TIME: Nanos = SECONDS;
pub const LONGEST_IDLE_PAUSE: Nanos = 64 * SECONDS;
/// Between two sweeps: usually, and while they find peers dead.
pub const SWEEP_PAUSE: Nanos = SECONDS;
pub const HURRIED_SWEEP: Nanos = 5 * MILLIS;
/// The probes of one sweep, those that each dead peer adds, and the most.
pub const SWEEP_PROBES: usize = 4;
pub const SWEEP_BONUS: usize = 8;
pub const MOST_SWEEP_PROBES: usize = 32;
pub const SWEEP_VISITS: usize = 1024;
/// Strangers that are kept after they have failed.
pub const MOST_DEPARTED: usize = 4096;
/// The pause between two requests to end a session doubles from this. They stop once it is longer
/// than a keepalive, unless a call waits for the answer.
pub const FIRST_RELEASE_PAUSE: Nanos = 10 * MILLIS;
/// With more unexpected messages than this from a peer, it cannot begin anew and get new credit.
pub const MOST_LEFT_OVER: u32 = 1024;

// Closing.

/// How long the rails get to send what is left, once the goodbyes are answered.
pub const GOODBYE_TIME: Nanos = 20 * MILLIS;
/// How long a goodbye waits for its answer where all rails are sockets.
pub const SOCKET_LINGER: Nanos = 100 * MILLIS;
/// Once a goodbye has come on one path, those on the others get this part of the wait.
pub const STRAGGLER_DIVISOR: Nanos = 8;
/// After this long a close says for whom it waits, and gives up silent peers to which nothing was
/// reported sent.
pub const LINGER: Nanos = 3 * SECONDS;
/// A path that has had this long to answer, and eight answer timeouts, is worth a warning even if
/// the job was short.
pub const FAIR_TRIAL: Nanos = 100 * MILLIS;

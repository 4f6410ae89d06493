//! The limits that plait advertises in `fi_getinfo`, and that the other entry points enforce.

/// The length of an endpoint's address. Open MPI 4.1 and MPICH take no more.
pub const ADDRESS_SIZE: usize = plait_engine::wire::address::ADDRESS_LEN;
/// For a program that has less room, as aws-ofi-nccl has.
pub const SHORT_ADDRESS_SIZE: usize = plait_engine::wire::address::SHORT_ADDRESS_LEN;
pub const INJECT_SIZE: usize = plait_engine::limits::INJECT_SIZE;
pub const MAX_MSG_SIZE: usize = usize::MAX / 2;
/// Local buffers in one transfer.
pub const IOV_LIMIT: usize = plait_engine::MAX_EXTENTS;
/// Remote ranges in one RMA or atomic operation.
pub const RMA_IOV_LIMIT: usize = 1;
/// Buffers in one registered region.
pub const MR_IOV_LIMIT: usize = plait_engine::MAX_EXTENTS;
pub const MR_KEY_SIZE: usize = 8;
pub const CQ_DATA_SIZE: usize = 8;
/// The largest reads and writes between which FI_ORDER_RAW and its kin hold.
pub const MAX_ORDER_SIZE: usize = plait_engine::limits::ORDERED_SIZE;
/// The bytes of `err_data` in an error entry.
pub const MAX_ERR_DATA: usize = 512;
/// The depth reported for each queue, unless the hints ask for more. Queues grow as needed.
pub const QUEUE_SIZE: usize = 4096;
/// The most that hints may ask for of what only memory bounds: queue entries, regions, objects.
pub const MAX_COUNT: usize = 1 << 20;
/// Device memory that was freed stays taken while a NIC or a peer has it mapped.
pub const DEVICE_MAPPING_IDLE_TIME: plait_engine::Nanos = 2 * plait_engine::SECONDS;

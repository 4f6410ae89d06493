//! The plait provider. libfabric's objects (`abi`) stand on a `domain` and its `worker`s, one for
//! each endpoint. A worker joins an engine to its rails (`rail`), to shared memory (`shm`) and to
//! GPUs (`device`), and reports to queues and counters (`sink`).

mod abi;
mod clock;
mod crowding;
mod device;
mod domain;
mod failure;
mod handover;
mod limits;
mod log;
mod memory;
mod process;
mod rail;
mod setup;
mod shm;
mod sink;
mod worker;

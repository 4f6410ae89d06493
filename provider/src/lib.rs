//! The plait provider: libfabric's objects (`abi`) over a domain's state (`domain`), which joins
//! the engine to rails (`rails`) and to shared memory (`shm`).

mod abi;
mod clock;
mod domain;
mod failure;
mod limits;
mod log;
mod memory;
mod process;
mod rails;
mod setup;
mod shm;
mod transport;

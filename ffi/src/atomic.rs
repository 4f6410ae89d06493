//! Atomics on one unsigned 64-bit word of a peer's registered memory.

use std::ffi::c_void;

use crate::sys::{FI_CSWAP, FI_SUM, FI_UINT64, fi_addr_t};
use crate::{Endpoint, Error, call};

/// One atomic call. Its local words lie in one region, and until it completes, or the endpoint is
/// closed, the provider may use them and the `fi_context2` that `context` points to.
#[derive(Clone, Copy, Debug)]
pub struct Atomic {
    pub operation: AtomicOperation,
    pub operand: *const u64,
    /// [`crate::Mr::desc`], or null if the domain needs no registration.
    pub desc: *mut c_void,
    pub context: *mut c_void,
}

/// `result` gets the word as it was.
#[derive(Clone, Copy, Debug)]
pub enum AtomicOperation {
    Add,
    FetchAdd {
        result: *mut u64,
    },
    CompareSwap {
        compare: *const u64,
        result: *mut u64,
    },
}

impl Endpoint {
    /// Whether it has every [`AtomicOperation`]. `FI_ATOMIC` among its capabilities is no proof:
    /// `net` in libfabric 1.17 claims that, and has none.
    pub fn has_atomics(&self) -> bool {
        let (ep, count) = (self.as_raw(), &mut 0);
        // SAFETY: the endpoint is open, and each call writes only the count.
        let answers = unsafe {
            [
                call!(ep, atomic.writevalid(ep, FI_UINT64, FI_SUM, count)),
                call!(ep, atomic.readwritevalid(ep, FI_UINT64, FI_SUM, count)),
                call!(ep, atomic.compwritevalid(ep, FI_UINT64, FI_CSWAP, count)),
            ]
        };
        answers.iter().all(Result::is_ok)
    }

    /// # Safety
    /// `atomic` stays valid as [`Atomic`] describes.
    pub unsafe fn atomic(
        &self,
        atomic: Atomic,
        to: fi_addr_t,
        at: u64,
        key: u64,
    ) -> Result<(), Error> {
        let (ep, desc, context) = (self.as_raw(), atomic.desc, atomic.context);
        let operand = atomic.operand.cast();
        // SAFETY: the endpoint is open; the rest is the caller's promise.
        unsafe {
            match atomic.operation {
                AtomicOperation::Add => call!(
                    ep,
                    atomic.write(
                        ep, operand, 1, desc, to, at, key, FI_UINT64, FI_SUM, context
                    )
                ),
                AtomicOperation::FetchAdd { result } => call!(
                    ep,
                    atomic.readwrite(
                        ep,
                        operand,
                        1,
                        desc,
                        result.cast(),
                        desc,
                        to,
                        at,
                        key,
                        FI_UINT64,
                        FI_SUM,
                        context
                    )
                ),
                AtomicOperation::CompareSwap { compare, result } => call!(
                    ep,
                    atomic.compwrite(
                        ep,
                        operand,
                        1,
                        desc,
                        compare.cast(),
                        desc,
                        result.cast(),
                        desc,
                        to,
                        at,
                        key,
                        FI_UINT64,
                        FI_CSWAP,
                        context
                    )
                ),
            }
        }
        .map(drop)
    }
}

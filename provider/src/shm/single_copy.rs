//! Copies straight out of a peer's memory.

use nix::errno::Errno;
use nix::unistd::Pid;
use plait_engine::Extent;

use crate::memory;

/// Whose buffers a session's large messages are copied from.
#[derive(Clone, Copy)]
pub enum Lender {
    ThisProcess,
    /// With the cookie of its ring, and where it has that.
    Process(Pid, (u64, u64)),
}

impl Lender {
    pub fn is_this_process(self) -> bool {
        !matches!(self, Self::Process(pid, _) if pid != Pid::this())
    }

    /// False also where this process may not look.
    pub fn has_closed(self) -> bool {
        // SAFETY: no byte is copied.
        let found = || unsafe { self.copy(0, Extent::default()) };
        matches!(self, Self::Process(..)) && matches!(found(), Err(Errno::ESRCH | Errno::EFAULT))
    }

    /// # Safety
    /// `to` may be written. For this process, `from` may be read for as long.
    pub unsafe fn copy(self, from: u64, to: Extent) -> Result<(), Errno> {
        let Self::Process(pid, (cookie, cookie_address)) = self else {
            // SAFETY: the caller's promise.
            unsafe { memory::copy(from, to) };
            return Ok(());
        };
        // The cookie is read after the bytes, so that they count only if the peer lent them throughout.
        let mut found = 0_u64;
        let part = |address, iov_len| libc::iovec {
            iov_base: memory::pointer(address).cast(),
            iov_len,
        };
        let local = [
            part(to.address, to.len),
            part(memory::address_of(&raw mut found), size_of::<u64>()),
        ];
        let remote = [part(from, to.len), part(cookie_address, size_of::<u64>())];
        // SAFETY: the local parts are `to` and `found`; the kernel checks the others.
        let copied = Errno::result(unsafe {
            libc::process_vm_readv(pid.as_raw(), local.as_ptr(), 2, remote.as_ptr(), 2, 0)
        })?;
        match copied as usize == to.len + size_of::<u64>() {
            true if found == cookie && cookie != 0 => Ok(()),
            true => Err(Errno::ESRCH),
            false => Err(Errno::EFAULT),
        }
    }
}

//! All that plait does to the process that loads it: its environment, its limit on open files,
//! its threads, who may read its memory, and how it ends.

use std::io;
use std::thread::JoinHandle;

use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use plait_config::launcher;
use plait_config::profile::{LARGEST_SAFE_MESSAGE, Variable};
use plait_engine::MICROS;
use plait_engine::limits::MAX_CHUNK;

use crate::setup;

const _: () = assert!(
    MAX_CHUNK <= LARGEST_SAFE_MESSAGE,
    "the profiles' variables cover every chunk"
);

/// Some programs close every possible descriptor before they start another.
const ENOUGH_DESCRIPTORS: u64 = 1 << 17;

/// Unlike `atexit`, this runs after the application's own handlers, which may still communicate;
/// and before libfabric's destructor, since plait depends on that library.
#[used]
// SAFETY: the section holds pointers to functions without arguments.
#[unsafe(link_section = ".fini_array")]
static AT_EXIT: extern "C" fn() = crate::domain::finish_all;

/// Sets other providers' variables. A user's own values stand.
pub fn set_defaults(variables: impl Iterator<Item = &'static Variable>) {
    for variable in variables {
        // SAFETY: both are C strings. The environment changes only as plait is loaded and in the
        // first `fi_endpoint`, when libfabric's providers and the MPIs change it too, and never
        // from plait's thread.
        unsafe { libc::setenv(variable.name.as_ptr(), variable.value.as_ptr(), 0) };
    }
}

/// Each peer costs a socket on every tcp rail, and the usual soft limit of 1024 would be spent at
/// a few hundred ranks.
pub fn raise_descriptor_limit() {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        let raised = soft.max(hard.min(ENOUGH_DESCRIPTORS));
        let _ = setrlimit(Resource::RLIMIT_NOFILE, raised, hard);
    }
}

/// Providers do not say why they cannot connect, and the peer then just seems silent.
pub fn tell_of_descriptor_shortage() {
    if let Err(Errno::EMFILE | Errno::ENFILE) = EventFd::from_flags(EfdFlags::EFD_CLOEXEC) {
        let (pid, host) = (std::process::id(), launcher::host_name());
        setup::alert_once(format!(
            "pid {pid} ({host}) has too many open files, and cannot meet new peers; raise ulimit -n"
        ));
    }
}

/// Under Yama, as on Ubuntu, only a named process and its descendants may read this one. The
/// launcher's are the other ranks. Where it does not work, messages take two copies.
///
/// This replaces what was allowed before, which cannot be read back, and Open MPI and UCX allow
/// everyone. So it is called only once a peer has been refused.
#[cold]
pub fn let_siblings_read() {
    let launcher = nix::unistd::getppid().as_raw();
    // Every process descends from init.
    if launcher > 1 {
        let launcher = launcher as libc::c_ulong;
        // SAFETY: this request takes a plain number.
        unsafe { libc::prctl(libc::PR_SET_PTRACER, launcher, 0_u64, 0_u64, 0_u64) };
    }
}

/// Ends the process by a signal, since not every launcher ends a job for an exit status. No handler
/// runs: it would wait for the lock that the caller holds. A core file would show nothing.
pub fn end() -> ! {
    let _ = nix::sys::prctl::set_dumpable(false);
    // SAFETY: the default action is no function of this process.
    unsafe { libc::signal(libc::SIGABRT, libc::SIG_DFL) };
    std::process::abort()
}

/// Starts a thread of plait's own. The application's signals are not for it, but its faults must
/// still reach the application's handlers.
pub fn spawn<T: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<JoinHandle<T>> {
    let mut blocked = SigSet::all();
    [
        Signal::SIGSEGV,
        Signal::SIGBUS,
        Signal::SIGFPE,
        Signal::SIGILL,
    ]
    .into_iter()
    .for_each(|fault| blocked.remove(fault));
    let mask = blocked.thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    let thread = std::thread::Builder::new().name(name.into()).spawn(|| {
        ask_for_short_slices();
        work()
    });
    let _ = mask.thread_set_mask();
    thread
}

/// Such a thread shares its core with a rank that seldom yields. Since Linux 6.12 a short slice is
/// what lets it run as soon as it wakes; earlier kernels ignore the request.
fn ask_for_short_slices() {
    let size = size_of::<libc::sched_attr>() as u32;
    // SAFETY: the struct is plain numbers, and both calls get its true size.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_known = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, size, 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = 100 * MICROS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

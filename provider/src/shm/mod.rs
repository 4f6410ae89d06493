//! Links to peers on this node: a ring each way, and single-copy reads of large messages.

mod door;
mod ring;

use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::socket::UnixAddr;
use nix::unistd::Pid;
use plait_engine::wire::Malformed;
use plait_engine::{Address, Buffer, Extent, PeerId, Pull, RingOpening};

use self::door::{Caller, Door};
use self::ring::{Reader, Writer};
use crate::transport::Wired;
use crate::{log, memory, process, setup};

/// Links beyond this many get small rings: a node's rings grow with the square of its ranks.
const LARGE_RINGS: usize = 16;
/// Records taken from one ring before the next gets its turn.
const BATCH: usize = 64;

struct Outlet {
    ring: Writer,
    /// `None` for the link to this endpoint itself.
    door: Option<UnixAddr>,
}

struct Inlet {
    ring: Reader,
    /// Known from its first record on.
    peer: Option<PeerId>,
    source: Source,
    is_dead: bool,
}

/// Where large messages are copied from.
#[derive(Clone, Copy)]
enum Source {
    ThisProcess,
    Process(Pid),
    Ring,
}

pub struct SharedMemory {
    incarnation: u64,
    door: Option<Door>,
    door_room: Vec<u8>,
    single_copy: bool,
    /// By peer.
    outlets: Vec<Option<Outlet>>,
    inlets: Vec<Inlet>,
    has_dead_inlets: bool,
    /// The number of the background thread's watch that holds the door.
    pub watched_in: u64,
}

impl SharedMemory {
    /// Without `is_shared` it only carries an endpoint's messages to itself.
    pub fn open(incarnation: u64, is_shared: bool, single_copy: bool) -> Self {
        let door = is_shared
            .then(|| Door::open(incarnation))
            .transpose()
            .unwrap_or_else(|error| {
                setup::alert_once(format!(
                    "cannot use shared memory ({error}); peers on this node are reached by rail"
                ));
                None
            });
        Self {
            incarnation,
            door,
            door_room: Door::room(),
            single_copy,
            outlets: Vec::new(),
            inlets: Vec::new(),
            has_dead_inlets: false,
            watched_in: 0,
        }
    }

    pub fn door(&self) -> Option<BorrowedFd<'_>> {
        self.door.as_ref().map(Door::as_fd)
    }

    pub fn link(&mut self, peer: PeerId, address: &Address) -> RingOpening {
        let size = if self.outlets.iter().flatten().count() < LARGE_RINGS {
            ring::LARGEST
        } else {
            ring::SMALLEST
        };
        let outcome =
            Writer::create(size, self.incarnation | 1).and_then(|(ring, file)| match &self.door {
                Some(door) if address.incarnation != self.incarnation => {
                    let other = door.address(address.incarnation)?;
                    door.call(&other, Some(&file))?;
                    Ok(Outlet {
                        ring,
                        door: Some(other),
                    })
                }
                _ => {
                    self.inlets.push(Inlet {
                        ring: Reader::open(&file)?,
                        peer: Some(peer),
                        source: Source::ThisProcess,
                        is_dead: false,
                    });
                    Ok(Outlet { ring, door: None })
                }
            });
        match outcome {
            Ok(outlet) => {
                self.outlets
                    .resize_with(self.outlets.len().max(peer.index() + 1), || None);
                self.outlets[peer] = Some(outlet);
                RingOpening::Open
            }
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EAGAIN | libc::ETOOMANYREFS | libc::ENOBUFS)
                ) =>
            {
                RingOpening::Busy
            }
            Err(error) => {
                log::info!("no shared memory with {address}: {error}");
                RingOpening::Absent
            }
        }
    }

    #[inline]
    pub fn write(&mut self, peer: PeerId, head: &[u8], bytes: &[u8], buffer: &Buffer) -> bool {
        let Some(Some(outlet)) = self.outlets.get_mut(peer.index()) else {
            return false;
        };
        outlet.ring.answer_access_request(self.single_copy);
        let was_written = outlet.ring.write(head, bytes, buffer);
        if outlet.ring.must_wake_reader() {
            self.ring_bell(peer);
        }
        was_written
    }

    fn door_of(&self, peer: PeerId) -> Option<&UnixAddr> {
        self.outlets.get(peer.index())?.as_ref()?.door.as_ref()
    }

    /// A bell that finds no room is heard with those before it, or when the sleep ends.
    #[cold]
    fn ring_bell(&self, peer: PeerId) {
        if let Some((door, other)) = self.door.as_ref().zip(self.door_of(peer)) {
            let _ = door.call(other, None);
        }
    }

    pub fn is_gone(&mut self, peer: PeerId) -> bool {
        if !self.door_of(peer).is_some_and(door::is_absent) {
            return false;
        }
        self.answer_door();
        !self.inlets.iter().any(|inlet| {
            inlet.peer.is_none_or(|writer| writer == peer)
                && !inlet.is_dead
                && inlet.ring.has_record()
        })
    }

    pub fn revoke(&mut self, peer: PeerId) {
        self.outlets.get_mut(peer.index()).map(Option::take);
        // One of its records may be in the engine's hands, so the ring goes later.
        self.inlets
            .iter_mut()
            .filter(|inlet| inlet.peer == Some(peer))
            .for_each(|inlet| inlet.is_dead = true);
        self.has_dead_inlets = true;
    }

    pub fn pull(&mut self, peer: PeerId, from: u64, to: Extent) -> Pull {
        let Some(inlet) = self
            .inlets
            .iter_mut()
            .find(|inlet| inlet.peer == Some(peer))
        else {
            return Pull::Unavailable;
        };
        match inlet.source {
            Source::ThisProcess => memory::copy(from, to),
            Source::Process(pid) => {
                if let Err(error) = read_process(pid, from, to, inlet.ring.cookie()) {
                    log::info!("no single copy from process {pid}: {error}");
                    // Memory that cannot be pinned says nothing of the next message.
                    if error != Errno::EFAULT
                        && !(error == Errno::EPERM && inlet.ring.request_access())
                    {
                        inlet.source = Source::Ring;
                    }
                    return Pull::Unavailable;
                }
            }
            Source::Ring => return Pull::Unavailable,
        }
        Pull::Copied
    }

    /// True when a ring came.
    pub fn answer_door(&mut self) -> bool {
        let (Some(door), before) = (&self.door, self.inlets.len()) else {
            return false;
        };
        for caller in std::iter::from_fn(|| door.answer(&mut self.door_room)).take(BATCH) {
            match caller {
                Caller::Bell => {}
                Caller::Waiting => {
                    process::tell_of_descriptor_shortage();
                    break;
                }
                Caller::Ring(file, pid) => match Reader::open(&file) {
                    Ok(ring) => {
                        let source = pid
                            .filter(|_| self.single_copy)
                            .map_or(Source::Ring, Source::Process);
                        self.inlets.push(Inlet {
                            ring,
                            peer: None,
                            source,
                            is_dead: false,
                        });
                    }
                    Err(error) => {
                        setup::alert_once(format!("refused a peer's shared memory: {error}"))
                    }
                },
            }
            door.dismiss();
        }
        self.inlets.len() > before
    }

    /// True when the coming sleep must be short.
    pub fn announce_sleep(&self) -> bool {
        self.inlets.iter().fold(false, |is_new, inlet| {
            is_new | inlet.ring.announce_sleep() | inlet.ring.has_record()
        })
    }
}

/// Reads the cookie after the bytes, so that they count only if the peer lent them throughout.
fn read_process(
    pid: Pid,
    from: u64,
    to: Extent,
    (cookie, cookie_address): (u64, u64),
) -> Result<(), Errno> {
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
    // SAFETY: the local parts are a receive buffer and `found`; the kernel checks the others.
    let copied = Errno::result(unsafe {
        libc::process_vm_readv(pid.as_raw(), local.as_ptr(), 2, remote.as_ptr(), 2, 0)
    })?;
    match copied as usize == to.len + size_of::<u64>() {
        true if found == cookie && cookie != 0 => Ok(()),
        true => Err(Errno::ESRCH),
        false => Err(Errno::EFAULT),
    }
}

/// Hands the engine what the rings hold. True when there was something.
#[inline]
pub fn poll(engine: &mut Wired) -> bool {
    let mut found = false;
    for index in 0..engine.io.shm.inlets.len() {
        if engine.io.shm.inlets[index].ring.has_record() {
            drain(engine, index);
            found = true;
        }
    }
    let shm = &mut engine.io.shm;
    if std::mem::take(&mut shm.has_dead_inlets) {
        shm.inlets.retain(|inlet| !inlet.is_dead);
    }
    found
}

#[inline]
fn drain(engine: &mut Wired, index: usize) {
    for _ in 0..BATCH {
        let inlet = &mut engine.io.shm.inlets[index];
        let mut peer = inlet.peer;
        let record = match inlet.ring.peek() {
            Ok(Some(record)) => std::ptr::from_ref(record),
            Ok(None) => return,
            Err(ring::Garbled) => {
                engine
                    .core
                    .refuse_packet(None, Malformed::Invalid("a length that leaves its ring"));
                return discard(engine, index);
            }
        };
        // SAFETY: a ring is unmapped by `poll` alone, so the record outlives the engine's call.
        let record = unsafe { &*record };
        match peer {
            Some(peer) => engine.core.on_record(&mut engine.io, peer, record),
            None => {
                engine.core.tick(&mut engine.io);
                peer = engine.core.on_first_record(&mut engine.io, record);
            }
        }
        let inlet = &mut engine.io.shm.inlets[index];
        inlet.ring.consume(record.len());
        inlet.peer = peer;
        if peer.is_none() {
            return discard(engine, index);
        }
    }
}

fn discard(engine: &mut Wired, index: usize) {
    let shm = &mut engine.io.shm;
    (shm.inlets[index].is_dead, shm.has_dead_inlets) = (true, true);
}

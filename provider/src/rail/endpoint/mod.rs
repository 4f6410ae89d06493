//! One opening of a rail: an endpoint of another provider, with the buffers and contexts that
//! it holds. Packets travel untagged, into buffers that are always posted.
//!
//! Dropping an endpoint is the only sure way to make the provider let go of everything.

mod audit;
mod chunks;
mod discards;
mod drain;
mod notices;
mod orphans;
mod reads;
mod receives;
mod registry;
mod routes;

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::{self, NonNull};

use plait_config::profile::Profile;
use plait_engine::limits::MAX_PACKET;
use plait_engine::{Buffer, ChunkId, Nanos, PathToken, RailAddress, Route};
use plait_ffi::{Av, Completion, Cq, CqError, Endpoint, Error, Info, Local, Mr, sockaddr, sys};
use rustc_hash::FxHashMap;

pub use self::chunks::Transfer;
use self::chunks::{Grant, Registered};
use self::notices::Notice;
use self::orphans::Orphans;
use self::reads::Exposed;
use self::receives::Receives;
pub use self::registry::OnDevice;
use self::registry::Registry;
use self::routes::Routes;
use super::names;
use super::site::Site;
use crate::{clock, memory};

/// Packets that may be in the provider's hands, for one destination and in all. Each destination
/// may have one beyond that, or those that are stuck would shut out the others.
const MAX_SENDS_TO_ONE: u32 = 32;
const MAX_SENDS: usize = 2048;
const MAX_RECEIVES: usize = 512;
const MAX_INJECT: usize = 512;
const CQ_SIZE: usize = 4096;

/// What a posted operation is for.
#[derive(Clone, Copy)]
pub enum Purpose {
    Receive {
        buffer: usize,
    },
    Send {
        buffer: usize,
        route: usize,
        token: PathToken,
        since: Nanos,
    },
    Read {
        buffer: usize,
        route: usize,
        token: PathToken,
        op: u64,
        len: usize,
    },
    Probe {
        token: PathToken,
        route: Route,
    },
    Chunk {
        chunk: ChunkId,
        tag: u64,
        len: usize,
        is_incoming: bool,
        was_cancelled: bool,
    },
    Discard {
        /// `None` once it is being cancelled.
        since: Option<Nanos>,
    },
}

/// Room for the provider's `fi_context2`, and the way back from its address.
#[repr(C)]
struct Context {
    scratch: UnsafeCell<[u64; 8]>,
    slot: usize,
}

/// Memory that the provider writes to behind Rust's back.
struct Lent<T: ?Sized>(NonNull<T>);

impl<T: ?Sized> Lent<T> {
    fn new(owned: Box<T>) -> Self {
        Self(NonNull::from(Box::leak(owned)))
    }
}

impl<T: ?Sized> Drop for Lent<T> {
    fn drop(&mut self) {
        // SAFETY: it came from a box, and the endpoint that borrowed it was closed first.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

type PacketBuffer = Lent<[MaybeUninit<u8>]>;

/// A packet that has come, with its buffer. That is out of the endpoint until it is given back.
pub struct Packet {
    buffer: PacketBuffer,
    index: usize,
    len: usize,
}

impl Deref for Packet {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        // SAFETY: the provider has filled that much, and has let go of the buffer.
        unsafe { std::slice::from_raw_parts(self.buffer.0.as_ptr().cast(), self.len) }
    }
}

/// The fields drop in order: the endpoint, which uses registrations until it has closed (those
/// that are bound to it hold it open, and so go first); then they; then the domain, the
/// sockets that it has left open, and the memory.
pub struct RailEndpoint {
    endpoint: Endpoint,
    buffer_regions: Vec<Option<Mr>>,
    /// By slot: its purpose while it is posted, and what a chunk needs for that long.
    slots: Vec<(Option<Purpose>, Option<Registered>)>,
    /// By the low bits of their tags.
    grants: FxHashMap<u32, Grant>,
    exposed: Vec<Exposed>,
    registry: Registry,
    av: Av,
    pub cq: Cq,
    site: Site,
    orphans: Option<Orphans>,
    contexts: Vec<Lent<Context>>,
    buffers: Vec<Option<PacketBuffer>>,
    discard_room: Option<PacketBuffer>,

    revoked: Vec<ChunkId>,
    notices: Vec<Notice>,
    free_slots: Vec<usize>,
    free_buffers: Vec<usize>,
    /// Any that is registered for sending.
    probe_buffer: usize,
    /// Receive buffers that are not posted.
    spent: Vec<usize>,
    receives: Receives,
    last_audit: Nanos,
    routes: Routes,
    profile: &'static Profile,
    scope: u32,
    inject_size: usize,
    buffer_size: usize,
    send_access: u64,
    /// Sends and chunks that are posted.
    pub outstanding: usize,
    /// The number of the background thread's watch that holds its descriptor.
    pub watched_in: u64,
}

impl Drop for RailEndpoint {
    fn drop(&mut self) {
        if self.profile.drain_before_close {
            self.drain();
        }
        self.orphans.iter_mut().for_each(Orphans::note_accepted);
    }
}

impl RailEndpoint {
    /// Keeps that many `receives` free.
    pub fn open(
        site: Site,
        profile: &'static Profile,
        info: &Info,
        receives: usize,
    ) -> Result<Self, Error> {
        let (domain, now) = (&site.domain, clock::now());
        let av = Av::open(domain, 0)?;
        let cq = match site.wait_queue {
            None => Cq::open_with_fd(domain, CQ_SIZE).or_else(|_| Cq::open(domain, CQ_SIZE))?,
            Some(_) => Cq::open(domain, CQ_SIZE)?,
        };
        // Half of the provider's queue is left to chunks.
        let most_receives = (info.rx().size / 2).clamp(1, MAX_RECEIVES);
        let mut endpoint = Endpoint::open(domain, info)?;
        if profile.has_events {
            endpoint = endpoint.with_events(domain);
        }
        let mut opened = Self {
            buffer_regions: Vec::new(),
            slots: Vec::new(),
            grants: FxHashMap::default(),
            exposed: Vec::new(),
            registry: Registry::new(domain.clone(), profile.cache_outlives_close),
            revoked: Vec::new(),
            notices: Vec::new(),
            send_access: sys::FI_SEND | info.raw().caps & sys::FI_READ,
            endpoint: endpoint.enabled(&av, &cq)?,
            av,
            cq,
            site,
            orphans: None,
            contexts: Vec::new(),
            buffers: Vec::new(),
            discard_room: None,
            free_slots: Vec::new(),
            free_buffers: Vec::new(),
            probe_buffer: 0,
            spent: Vec::new(),
            receives: Receives::new(receives, most_receives, now),
            last_audit: now,
            routes: Routes::default(),
            profile,
            scope: names::scope_of(info),
            inject_size: info.tx().inject_size.min(MAX_INJECT),
            buffer_size: profile.packet_limit.min(MAX_PACKET),
            outstanding: 0,
            watched_in: 0,
        };
        if profile.leaks_accepted_sockets {
            let listener = sockaddr::decode(&opened.name()?);
            opened.orphans = listener.map(|at| Orphans::of(at, opened.wait_queue().fds()));
        }
        opened.repost()?;
        // With these, a registration that is refused later only slows the rail down.
        opened.probe_buffer = opened.add_buffer(opened.send_access)?;
        opened.free_buffers.push(opened.probe_buffer);
        // While no peer can have it, this shows whether the provider cancels at all.
        opened.cancel_receive(0);
        Ok(opened)
    }

    pub fn name(&self) -> Result<Vec<u8>, Error> {
        self.endpoint.name()
    }

    /// The queue whose descriptors tell of arrivals.
    pub fn wait_queue(&self) -> &Cq {
        self.site.wait_queue.as_ref().unwrap_or(&self.cq)
    }

    /// Whether nothing will need a poll before those descriptors say so.
    pub fn may_sleep(&self) -> bool {
        self.site.fabric.trywait(self.wait_queue()).is_ok()
            && self.outstanding == 0
            && !self.receives.is_testing()
            && !self.receives.wants_another()
    }

    pub fn route(&mut self, to: &RailAddress) -> Result<usize, Error> {
        self.routes
            .acquire(&names::name_of(self.profile, to, self.scope), &self.av)
    }

    pub fn release_route(&mut self, route: usize) {
        if self.profile.removes_addresses {
            self.routes.release(route, clock::now());
        }
    }

    /// False when the provider cannot end one connection alone.
    pub fn reset_route(&mut self, route: usize) -> bool {
        self.profile.can_reset() && self.routes.reset(route, &self.av).is_ok()
    }

    /// An empty packet that is never injected, so that its fate is known.
    pub fn send_probe(&mut self, route: Route, token: PathToken) -> Result<(), Error> {
        let to = self.routes.get(route.handle as usize).address;
        let (buf, desc) = self.buffer(self.probe_buffer);
        // SAFETY: no byte is read, and the context is kept until it completes or the endpoint drops.
        let send = |endpoint: &Endpoint, context| unsafe {
            endpoint.send(
                Local {
                    buf,
                    len: 0,
                    desc,
                    context,
                },
                to,
            )
        };
        self.post(Purpose::Probe { token, route }, None, send)
    }

    /// From now on every packet counts as outstanding until the provider has sent it.
    pub fn stop_injecting(&mut self) {
        self.inject_size = 0;
    }

    pub fn has_routes(&self) -> bool {
        !self.routes.is_empty()
    }

    /// Sends a copy of the bytes, and of the buffer's.
    ///
    /// # Safety
    /// The buffer may be read.
    #[inline(always)]
    pub unsafe fn send_packet(
        &mut self,
        route: usize,
        token: PathToken,
        [head, body]: [&[u8]; 2],
        payload: &Buffer,
    ) -> Result<(), Error> {
        let len = head.len() + body.len() + payload.len();
        let to = self.routes.get(route).address;
        if len <= self.inject_size {
            let mut room = MaybeUninit::<[u8; MAX_INJECT]>::uninit();
            // SAFETY: the caller's promise, and the room is long enough.
            let packet =
                unsafe { memory::assemble([head, body], payload, room.as_mut_ptr().cast()) };
            return self.endpoint.inject(packet, to);
        }
        assert!(len <= self.buffer_size, "the engine keeps packets short");
        let buffer = self.spare_buffer(route)?;
        let (start, desc) = self.buffer(buffer);
        // SAFETY: the caller's promise, and the buffer is free and long enough.
        unsafe { memory::assemble([head, body], payload, start) };
        // SAFETY: the buffer and the context are kept until the send completes or the endpoint drops.
        let send = |endpoint: &Endpoint, context| unsafe {
            endpoint.send(
                Local {
                    buf: start,
                    len,
                    desc,
                    context,
                },
                to,
            )
        };
        self.post(
            Purpose::Send {
                buffer,
                route,
                token,
                since: self.last_audit,
            },
            None,
            send,
        )?;
        self.lend_spare_buffer(route);
        Ok(())
    }

    /// A buffer to send from or read into. It stays free until [`Self::lend_spare_buffer`].
    #[inline]
    fn spare_buffer(&mut self, route: usize) -> Result<usize, Error> {
        let sends = self.routes.get(route).sends;
        match self.free_buffers.last() {
            _ if sends >= MAX_SENDS_TO_ONE => Err(Error::AGAIN),
            Some(&buffer) => Ok(buffer),
            None if self.buffers.len() >= MAX_SENDS && sends > 0 => Err(Error::AGAIN),
            None => self
                .add_buffer(self.send_access)
                .inspect(|&buffer| self.free_buffers.push(buffer))
                .map_err(|_| Error::AGAIN),
        }
    }

    #[inline]
    fn lend_spare_buffer(&mut self, route: usize) {
        self.free_buffers.pop();
        self.routes.get(route).sends += 1;
        self.outstanding += 1;
    }

    /// Only the operation's completion tells the outcome.
    fn cancel_slot(&self, slot: usize) {
        let _ = self.endpoint.cancel(self.contexts[slot].0.as_ptr().cast());
    }

    /// Posts again the buffers whose packets were handed in, and reads completions.
    #[inline(always)]
    pub fn read(&mut self, batch: &mut [Completion]) -> Result<usize, Error> {
        if self.receives.wants_another() {
            self.repost()?;
        }
        self.cq.read(batch)
    }

    /// The packet that a completion of `len` bytes has brought. `None` if it is another's.
    ///
    /// # Safety
    /// As for [`Self::settle`].
    #[inline(always)]
    pub unsafe fn settle_packet(&mut self, context: *mut c_void, len: usize) -> Option<Packet> {
        // SAFETY: it is one of `self.contexts`, and the provider writes only to its scratch.
        let slot = unsafe { context.cast::<Context>().as_ref() }?.slot;
        let Some(Purpose::Receive { buffer }) = self.slots[slot].0 else {
            return None;
        };
        self.slots[slot].0 = None;
        self.free_slots.push(slot);
        self.spent.push(buffer);
        self.receives.filled(buffer);
        // SAFETY: the caller's promise.
        Some(unsafe { self.take_packet(buffer, len) })
    }

    /// What the operation of a completion was for.
    ///
    /// # Safety
    /// `context` comes from this endpoint's completion queue.
    #[inline(always)]
    pub unsafe fn settle(&mut self, context: *mut c_void) -> Option<Purpose> {
        // SAFETY: it is one of `self.contexts`, and the provider writes only to its scratch.
        let slot = unsafe { context.cast::<Context>().as_ref() }?.slot;
        let purpose = self.release(slot)?;
        if let Purpose::Receive { buffer } = purpose {
            self.receives.filled(buffer);
        }
        Some(purpose)
    }

    /// As [`Self::settle`], but a failed inject may come with any context at all.
    pub fn settle_error(&mut self, error: &CqError) -> Option<Purpose> {
        let mut contexts = self.contexts.iter();
        let slot = contexts.position(|context| context.0.as_ptr().cast() == error.context)?;
        let purpose = self.release(slot)?;
        if let Purpose::Receive { buffer } = purpose {
            self.receives
                .returned(buffer, error.error.0 == sys::FI_ECANCELED);
        }
        Some(purpose)
    }

    /// # Safety
    /// The buffer's receive or read has just been settled, with that many bytes.
    #[inline]
    pub unsafe fn take_packet(&mut self, index: usize, len: usize) -> Packet {
        let buffer = self.buffers[index]
            .take()
            .expect("a posted buffer is in its place");
        Packet {
            buffer,
            index,
            len: len.min(self.buffer_size),
        }
    }

    #[inline]
    pub fn give_back(&mut self, packet: Packet) {
        self.buffers[packet.index] = Some(packet.buffer);
    }

    #[inline(always)]
    fn release(&mut self, slot: usize) -> Option<Purpose> {
        let (purpose, registered) = &mut self.slots[slot];
        *registered = None;
        let purpose = purpose.take()?;
        self.free_slots.push(slot);
        match purpose {
            Purpose::Receive { buffer } => self.spent.push(buffer),
            Purpose::Send { buffer, route, .. } => {
                self.free_buffers.push(buffer);
                self.routes.get(route).sends -= 1;
                self.outstanding -= 1;
            }
            Purpose::Read { route, .. } => {
                self.routes.get(route).sends -= 1;
                self.outstanding -= 1;
            }
            Purpose::Probe { .. } | Purpose::Discard { .. } => {}
            Purpose::Chunk { .. } => self.outstanding -= 1,
        }
        Some(purpose)
    }

    #[inline(never)]
    fn repost(&mut self) -> Result<(), Error> {
        while self.receives.wants_another() {
            let spent = self.spent.pop();
            let buffer = match spent.map_or_else(|| self.add_buffer(sys::FI_RECV), Ok) {
                Ok(buffer) => buffer,
                Err(error) if self.buffers.is_empty() => return Err(error),
                Err(_) => break,
            };
            let ((buf, desc), len) = (self.buffer(buffer), self.buffer_size);
            // SAFETY: the buffer and the context are kept until it completes or the endpoint drops.
            let outcome = self.post(
                Purpose::Receive { buffer },
                None,
                |endpoint, context| unsafe {
                    endpoint.recv(
                        Local {
                            buf,
                            len,
                            desc,
                            context,
                        },
                        sys::FI_ADDR_UNSPEC,
                    )
                },
            );
            match outcome.inspect_err(|_| self.spent.push(buffer)) {
                Ok(()) => self.receives.posted(buffer),
                Err(Error::AGAIN) => break,
                Err(error) => return Err(error),
            };
        }
        Ok(())
    }

    #[inline(always)]
    fn post(
        &mut self,
        purpose: Purpose,
        registered: Option<Registered>,
        post: impl FnOnce(&Endpoint, *mut c_void) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let slot = self.free_slots.pop().unwrap_or_else(|| {
            self.contexts.push(Lent::new(Box::new(Context {
                scratch: UnsafeCell::default(),
                slot: self.slots.len(),
            })));
            self.slots.push((None, None));
            self.slots.len() - 1
        });
        post(&self.endpoint, self.contexts[slot].0.as_ptr().cast())
            .inspect_err(|_| self.free_slots.push(slot))?;
        self.slots[slot] = (Some(purpose), registered);
        Ok(())
    }

    #[inline]
    fn buffer(&self, index: usize) -> (*mut u8, *mut c_void) {
        (
            self.buffers[index]
                .as_ref()
                .expect("the packet in it was given back")
                .0
                .as_ptr()
                .cast(),
            self.buffer_regions[index]
                .as_ref()
                .map_or(ptr::null_mut(), Mr::desc),
        )
    }

    fn add_buffer(&mut self, access: u64) -> Result<usize, Error> {
        let buffer = Lent::new(Box::new_uninit_slice(self.buffer_size));
        let register = || self.register(buffer.0.as_ptr().cast(), self.buffer_size, access);
        let region = self
            .site
            .domain
            .needs_local_mr()
            .then(register)
            .transpose()?;
        self.buffer_regions.push(region);
        self.buffers.push(Some(buffer));
        Ok(self.buffers.len() - 1)
    }

    fn register(&self, start: *const u8, len: usize, access: u64) -> Result<Mr, Error> {
        // SAFETY: each registration is dropped before its memory is freed or given back.
        unsafe { Mr::register(&self.site.domain, &self.endpoint, start, len, access) }
    }
}

//! An RDM endpoint of any provider, its one peer and one block of registered memory.
//! Receives are handed back in the order of posting, and no wait outlasts the link's patience.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::ops::Range;
use std::time::{Duration, Instant};
use std::{ptr, slice, thread};

use anyhow::{Context, Result, anyhow, bail};
use memmap2::{MmapOptions, MmapRaw};
use plait_ffi::{
    Atomic, AtomicOperation, Av, Completion, Cq, CqError, Domain, Endpoint, Error, Event, Fabric,
    Info, InfoRef, Local, Mr, sys,
};
use serde::{Deserialize, Serialize};

/// The most sends, and the most receives, that are posted at once.
pub const DEPTH: usize = 128;
/// The bytes of an atomic operand.
pub const WORD: usize = size_of::<u64>();
const TAG: u64 = 7;
const BATCH: usize = 16;
/// Empty polls between looks at the clock. Each look also yields, for a peer on the same core.
const SPINS: u32 = 256;
/// Polls between looks at the event queue.
const EVENT_POLLS: u32 = 64;
const LOOK_FOR_NEWS: Duration = Duration::from_millis(100);

/// Bytes of the link's memory.
pub type Span = Range<usize>;

/// How the other side names a link's memory in one-sided operations.
#[derive(Clone, Copy, Debug, Default, Deserialize, Serialize)]
pub struct Window {
    base: u64,
    key: u64,
}

/// An atomic operation, with the offsets of its words in the link's memory.
#[derive(Clone, Copy)]
pub enum Update {
    Add,
    FetchAdd { result: usize },
    CompareSwap { compare: usize, result: usize },
}

const ONE_SIDED: u64 = sys::FI_READ | sys::FI_WRITE | sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE;

/// What a [`Link`] needs of a provider, and every mode that it can live with.
pub fn hints(provider: &str, tagged: bool) -> Info {
    let mut hints = Info::new();
    hints.set_provider_name(provider);
    hints.raw_mut().caps = if tagged { sys::FI_TAGGED } else { sys::FI_MSG };
    hints.raw_mut().mode = sys::FI_CONTEXT | sys::FI_CONTEXT2;
    hints.ep_mut().type_ = sys::FI_EP_RDM;
    hints.tx_mut().msg_order = sys::FI_ORDER_SAS;
    hints.rx_mut().msg_order = sys::FI_ORDER_SAS;
    hints.domain_mut().threading = sys::FI_THREAD_DOMAIN;
    hints.domain_mut().mr_mode = sys::FI_MR_LOCAL
        | sys::FI_MR_VIRT_ADDR
        | sys::FI_MR_ALLOCATED
        | sys::FI_MR_PROV_KEY
        | sys::FI_MR_ENDPOINT;
    hints
}

/// The operations of one direction, numbered in the order of posting.
struct Ring {
    contexts: Box<[UnsafeCell<sys::fi_context2>; DEPTH]>,
    spans: [Span; DEPTH],
    /// The length that each slot's completion reported.
    completed: [Option<usize>; DEPTH],
    posted: usize,
    retired: usize,
}

impl Ring {
    fn new() -> Self {
        Self {
            contexts: Box::new(std::array::from_fn(|_| UnsafeCell::default())),
            spans: [const { 0..0 }; DEPTH],
            completed: [None; DEPTH],
            posted: 0,
            retired: 0,
        }
    }

    fn pending(&self) -> usize {
        self.posted - self.retired
    }

    fn next_context(&self) -> *mut c_void {
        assert!(self.pending() < DEPTH, "too many operations are pending");
        self.contexts[self.posted % DEPTH].get().cast()
    }

    fn push(&mut self, span: Span) {
        self.spans[self.posted % DEPTH] = span;
        self.posted += 1;
    }

    /// False if the context is not one of this ring's.
    fn complete(&mut self, completion: &Completion) -> bool {
        let offset = completion
            .op_context
            .addr()
            .wrapping_sub(self.contexts.as_ptr().addr());
        let slot = self
            .completed
            .get_mut(offset / size_of::<sys::fi_context2>());
        slot.map(|slot| *slot = Some(completion.len)).is_some()
    }

    /// The bytes that the oldest operation moved, if it has completed.
    fn retire(&mut self) -> Option<Span> {
        let slot = self.retired % DEPTH;
        let length = self.completed[slot].take()?;
        self.retired += 1;
        let span = &self.spans[slot];
        Some(span.start..span.start + length.min(span.len()))
    }

    fn touches(&self, span: &Span) -> bool {
        let mut pending = (self.retired..self.posted).map(|number| &self.spans[number % DEPTH]);
        pending.any(|busy| busy.start < span.end && span.start < busy.end)
    }
}

// Fields drop in order: the endpoint lets go of the contexts and the memory before they are freed.
pub struct Link {
    endpoint: Endpoint,
    region: Option<Mr>,
    av: Av,
    cq: Cq,
    sends: Ring,
    receives: Ring,
    memory: MmapRaw,
    batch: [Completion; BATCH],
    polls: u32,
    peer: sys::fi_addr_t,
    own_window: Window,
    peer_window: Window,
    tagged: bool,
    inject_size: usize,
    patience: Duration,
    peer_has_stopped: Box<dyn Fn() -> bool>,
}

impl Link {
    pub fn open(info: &InfoRef, tagged: bool, bytes: usize, patience: Duration) -> Result<Self> {
        Self::open_with_access(info, tagged, bytes, patience, 0)
    }

    /// A link whose memory the other side may read and write. Messages must tell it when.
    pub fn open_exposed(info: &InfoRef, bytes: usize, patience: Duration) -> Result<Self> {
        Self::open_with_access(info, true, bytes, patience, ONE_SIDED)
    }

    fn open_with_access(
        info: &InfoRef,
        tagged: bool,
        bytes: usize,
        patience: Duration,
        one_sided: u64,
    ) -> Result<Self> {
        let name = format!("{} on {}", info.provider_name(), info.domain_name());
        let failed = |what: &str| format!("cannot open {what} of {name}");
        let memory = MmapOptions::new().len(bytes).map_anon();
        let memory = MmapRaw::from(memory.with_context(|| format!("cannot map {bytes} bytes"))?);
        let fabric = Fabric::open(info).with_context(|| failed("the fabric"))?;
        let domain = Domain::open(&fabric, info).with_context(|| failed("the domain"))?;
        let av = Av::open(&domain, 2).with_context(|| failed("an address vector"))?;
        let cq = Cq::open(&domain, 4 * DEPTH).with_context(|| failed("a completion queue"))?;
        let endpoint = Endpoint::open_enabled(&domain, info, &av, &cq)
            .with_context(|| failed("an endpoint"))?;
        let access = sys::FI_SEND | sys::FI_RECV | one_sided;
        // SAFETY: the link drops the region before the memory.
        let register =
            || unsafe { Mr::register(&domain, &endpoint, memory.as_ptr(), bytes, access) };
        let needs_region = domain.needs_local_mr() || one_sided != 0;
        let region = (needs_region.then(register).transpose()).with_context(|| {
            format!("cannot register {bytes} bytes with {name} (see ulimit -l)")
        })?;
        let own_window = Window {
            base: match info.domain().mr_mode & sys::FI_MR_VIRT_ADDR {
                0 => 0,
                _ => memory.as_ptr().addr() as u64,
            },
            key: region.as_ref().map_or(sys::FI_KEY_NOTAVAIL, Mr::key),
        };
        Ok(Self {
            endpoint,
            region,
            av,
            cq,
            sends: Ring::new(),
            receives: Ring::new(),
            memory,
            batch: [Completion::default(); BATCH],
            polls: 0,
            peer: sys::FI_ADDR_NOTAVAIL,
            own_window,
            peer_window: Window::default(),
            tagged,
            inject_size: info.tx().inject_size,
            patience,
            peer_has_stopped: Box::new(|| false),
        })
    }

    pub fn address(&self) -> Result<Vec<u8>> {
        self.endpoint
            .name()
            .context("cannot read the endpoint's address")
    }

    pub fn connect(&mut self, address: &[u8]) -> Result<()> {
        self.peer = self
            .av
            .insert(address)
            .context("the other side's address was refused")?;
        Ok(())
    }

    pub fn has_atomics(&self) -> bool {
        self.endpoint.has_atomics()
    }

    pub fn window(&self) -> Window {
        self.own_window
    }

    pub fn set_peer_window(&mut self, window: Window) {
        self.peer_window = window;
    }

    /// For an endpoint that has both kinds of message.
    pub fn use_tags(&mut self, tagged: bool) {
        self.tagged = tagged;
    }

    /// Ends a long wait early once `stopped` says so.
    pub fn give_up_when(&mut self, stopped: impl Fn() -> bool + 'static) {
        self.peer_has_stopped = Box::new(stopped);
    }

    /// # Panics
    /// If a pending operation uses any of these bytes.
    pub fn bytes(&mut self, span: Span) -> &mut [u8] {
        assert!(
            !self.sends.touches(&span) && !self.receives.touches(&span),
            "{span:?} is in use"
        );
        // SAFETY: `start` checks the bounds, and the provider holds none of these bytes.
        unsafe { slice::from_raw_parts_mut(self.start(&span), span.len()) }
    }

    /// Sends by inject, which has no completion, if the message is small enough.
    pub fn send(&mut self, span: Span) -> Result<()> {
        if span.len() > self.inject_size {
            return self.send_with_completion(span);
        }
        self.submit("sending", |link| {
            // SAFETY: `start` checks the bounds, and no receive is ever posted on bytes being sent.
            let bytes = unsafe { slice::from_raw_parts(link.start(&span), span.len()) };
            match link.tagged {
                true => link.endpoint.tinject(bytes, link.peer, TAG),
                false => link.endpoint.inject(bytes, link.peer),
            }
        })
    }

    pub fn send_with_completion(&mut self, span: Span) -> Result<()> {
        self.drain_sends(DEPTH - 1)?;
        let local = self.local(&span, &self.sends);
        // SAFETY: the memory and the context outlive the endpoint, and rest until the completion.
        self.submit("sending", |link| unsafe {
            match link.tagged {
                true => link.endpoint.tsend(local, link.peer, TAG),
                false => link.endpoint.send(local, link.peer),
            }
        })?;
        self.sends.push(span);
        Ok(())
    }

    /// Writes at an offset of the other side's memory. It is pending as a send is, as are
    /// reads and atomics.
    pub fn write(&mut self, from: Span, offset: usize) -> Result<()> {
        // SAFETY: as in `send_with_completion`.
        self.one_sided("writing", from, offset, |link, local, at, key| unsafe {
            link.endpoint.write(local, link.peer, at, key)
        })
    }

    pub fn read(&mut self, into: Span, offset: usize) -> Result<()> {
        // SAFETY: as in `send_with_completion`.
        self.one_sided("reading", into, offset, |link, local, at, key| unsafe {
            link.endpoint.read(local, link.peer, at, key)
        })
    }

    /// Updates the word at an offset of the other side's memory with this side's word `operand`.
    pub fn atomic(&mut self, update: Update, operand: usize, offset: usize) -> Result<()> {
        let word = |offset: usize| self.start(&(offset..offset + WORD)).cast::<u64>();
        let (operation, busy) = match update {
            Update::Add => (AtomicOperation::Add, operand),
            Update::FetchAdd { result } => (
                AtomicOperation::FetchAdd {
                    result: word(result),
                },
                result,
            ),
            Update::CompareSwap { compare, result } => {
                let operation = AtomicOperation::CompareSwap {
                    compare: word(compare),
                    result: word(result),
                };
                (operation, result)
            }
        };
        let operand = word(operand);
        self.one_sided(
            "posting an atomic",
            busy..busy + WORD,
            offset,
            |link, local, at, key| {
                let atomic = Atomic {
                    operation,
                    operand,
                    desc: local.desc,
                    context: local.context,
                };
                // SAFETY: as in `send_with_completion`; the provider only reads the other words.
                unsafe { link.endpoint.atomic(atomic, link.peer, at, key) }
            },
        )
    }

    fn one_sided(
        &mut self,
        doing: &str,
        span: Span,
        offset: usize,
        call: impl Fn(&Self, Local, u64, u64) -> Result<(), Error>,
    ) -> Result<()> {
        self.drain_sends(DEPTH - 1)?;
        let local = self.local(&span, &self.sends);
        let Window { base, key } = self.peer_window;
        self.submit(doing, |link| {
            call(link, local, base.wrapping_add(offset as u64), key)
        })?;
        self.sends.push(span);
        Ok(())
    }

    /// Waits until at most `left` sends are pending.
    pub fn drain_sends(&mut self, left: usize) -> Result<()> {
        while self.sends.pending() > left {
            self.wait("sending", |link| Ok(link.sends.retire()))?;
        }
        Ok(())
    }

    pub fn post_receive(&mut self, span: Span) -> Result<()> {
        let local = self.local(&span, &self.receives);
        // SAFETY: as in `send_with_completion`.
        self.submit("posting a receive", |link| unsafe {
            match link.tagged {
                true => link.endpoint.trecv(local, sys::FI_ADDR_UNSPEC, TAG, 0),
                false => link.endpoint.recv(local, sys::FI_ADDR_UNSPEC),
            }
        })?;
        self.receives.push(span);
        Ok(())
    }

    pub fn pending_receives(&self) -> usize {
        self.receives.pending()
    }

    /// Waits for the oldest pending receive, and says which bytes it filled.
    pub fn receive(&mut self) -> Result<Span> {
        self.wait("receiving", |link| Ok(link.receives.retire()))
    }

    fn start(&self, span: &Span) -> *mut u8 {
        assert!(span.start <= span.end && span.end <= self.memory.len());
        self.memory.as_mut_ptr().wrapping_add(span.start)
    }

    fn local(&self, span: &Span, ring: &Ring) -> Local {
        let desc = self.region.as_ref().map_or(ptr::null_mut(), Mr::desc);
        Local {
            buf: self.start(span),
            len: span.len(),
            desc,
            context: ring.next_context(),
        }
    }

    /// Makes a call, again for as long as the provider's queue is full.
    #[inline]
    fn submit(&mut self, doing: &str, call: impl Fn(&Self) -> Result<(), Error>) -> Result<()> {
        self.wait(doing, |link| match call(link) {
            Ok(()) => Ok(Some(())),
            Err(Error::AGAIN) => Ok(None),
            Err(error) => Err(anyhow!("{doing} failed: {error}")),
        })
    }

    /// Polls until `attempt` gives a value. A short wait never reads the clock.
    #[inline]
    fn wait<T>(
        &mut self,
        doing: &str,
        mut attempt: impl FnMut(&mut Self) -> Result<Option<T>>,
    ) -> Result<T> {
        let mut since = None;
        loop {
            for _ in 0..SPINS {
                match attempt(self)? {
                    Some(value) => return Ok(value),
                    None => self.poll()?,
                }
            }
            let waited = since.get_or_insert_with(Instant::now).elapsed();
            if waited > self.patience {
                bail!(
                    "no progress for {:.1} s while {doing}",
                    self.patience.as_secs_f64()
                );
            }
            if waited > LOOK_FOR_NEWS && (self.peer_has_stopped)() {
                bail!("the other side stopped while this one was {doing}");
            }
            thread::yield_now();
        }
    }

    /// Lets the provider make progress, which the other side may need of this one.
    #[inline]
    pub fn poll(&mut self) -> Result<()> {
        self.polls = (self.polls + 1) % EVENT_POLLS;
        if self.polls == 0
            && let Some(Event::Error { error, prov_errno }) = self.endpoint.read_event()
        {
            bail!("the event queue has an error: {error} (prov_errno {prov_errno})");
        }
        let count = self
            .cq
            .read(&mut self.batch)
            .map_err(|error| match self.cq.read_error() {
                Some(entry) if entry.prov_errno == 0 => {
                    anyhow!("a transfer failed: {}", entry.text)
                }
                Some(CqError {
                    text,
                    error,
                    prov_errno,
                    ..
                }) => {
                    anyhow!("a transfer failed: {text} ({error}, prov_errno {prov_errno})")
                }
                None => anyhow!("cannot read the completion queue: {error}"),
            })?;
        for completion in &self.batch[..count] {
            if !self.receives.complete(completion) && !self.sends.complete(completion) {
                bail!("the provider completed an operation that was never posted");
            }
        }
        Ok(())
    }
}

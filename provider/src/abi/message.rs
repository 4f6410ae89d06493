//! What all forms of send and receive come down to, and how a call's flags are read.

use std::ffi::c_void;

use plait_engine::{Buffer, Context, Envelope, Level, MatchPattern, Peek, PeerId, Receive, Send};
use plait_ffi::{Error, sys};

use super::{BAD_FLAGS, require};
use crate::limits::INJECT_SIZE;
use crate::memory;
use crate::worker::{Call, Counted, QueueBinding, refusal_error};

const DELIVERED: u64 = sys::FI_TRANSMIT_COMPLETE | sys::FI_DELIVERY_COMPLETE;
const TRANSMIT_FLAGS: u64 = sys::FI_COMPLETION
    | sys::FI_INJECT
    | sys::FI_INJECT_COMPLETE
    | DELIVERED
    | sys::FI_MORE
    | sys::FI_FENCE
    | sys::FI_REMOTE_CQ_DATA;
/// Programs pass the flags of a whole direction or capability along with those of the call.
const HARMLESS: u64 = sys::FI_MSG
    | sys::FI_TAGGED
    | sys::FI_RMA
    | sys::FI_ATOMIC
    | sys::FI_SEND
    | sys::FI_RECV
    | sys::FI_READ
    | sys::FI_WRITE;
const RECEIVE_FLAGS: u64 = TRANSMIT_FLAGS | HARMLESS;

/// How a call states its flags and its context.
#[derive(Clone, Copy)]
pub enum Form {
    /// It has the endpoint's default flags.
    Plain(*mut c_void),
    Flagged(*mut c_void, u64),
    /// It is copied at once, and only counted.
    Inject,
}

/// A transmit operation, checked against the endpoint.
pub struct Transmit {
    pub peer: PeerId,
    pub flags: u64,
    pub context: Context,
}

#[inline(always)]
fn context_of(token: *mut c_void, binding: Option<&QueueBinding>, flags: u64) -> Context {
    Context {
        token: memory::address_of(token),
        quiet: binding
            .is_none_or(|binding| binding.is_selective && flags & sys::FI_COMPLETION == 0),
    }
}

/// Remote CQ data counts only with its flag.
#[inline(always)]
pub fn data_if(flags: u64, data: u64) -> Option<u64> {
    (flags & sys::FI_REMOTE_CQ_DATA != 0).then_some(data)
}

impl Transmit {
    /// `len` is what FI_INJECT would have to copy.
    #[inline(always)]
    pub fn check(
        endpoint: &mut Call,
        to: sys::fi_addr_t,
        form: Form,
        len: usize,
        own_flags: u64,
    ) -> Result<Self, Error> {
        let binding = endpoint.bindings().transmit.as_ref();
        let (flags, context) = match form {
            Form::Plain(token) => (
                endpoint.transmit_flags,
                context_of(token, binding, endpoint.transmit_flags),
            ),
            Form::Flagged(token, flags) => (flags, context_of(token, binding, flags)),
            Form::Inject => (
                sys::FI_INJECT,
                Context {
                    token: 0,
                    quiet: true,
                },
            ),
        };
        require(
            flags & !(TRANSMIT_FLAGS | HARMLESS | own_flags) == 0,
            BAD_FLAGS,
        )?;
        require(
            flags & sys::FI_INJECT == 0 || len <= INJECT_SIZE,
            Error(sys::FI_EMSGSIZE),
        )?;
        let peer = endpoint.peer(to)?;
        // A fence is taken once nothing stands before it.
        require(
            flags & sys::FI_FENCE == 0 || endpoint.is_quiet(peer),
            Error::AGAIN,
        )?;
        Ok(Self {
            peer,
            flags,
            context,
        })
    }
}

#[inline(always)]
pub fn send(
    endpoint: &mut Call,
    buffer: &Buffer,
    to: sys::fi_addr_t,
    envelope: Envelope,
    form: Form,
) -> Result<(), Error> {
    let Transmit {
        peer,
        flags,
        context,
    } = Transmit::check(endpoint, to, form, buffer.len(), sys::FI_MATCH_COMPLETE)?;
    let is_injected = flags & sys::FI_INJECT != 0;
    let level = match flags {
        _ if flags & sys::FI_MATCH_COMPLETE != 0 => {
            require(!is_injected, BAD_FLAGS).map(|()| Level::Matched)?
        }
        _ if flags & DELIVERED != 0 => Level::Delivered,
        _ => Level::Copied,
    };
    let is_unheard =
        matches!(form, Form::Inject) && endpoint.bindings().counter(Counted::Sends).is_none();
    let send = Send {
        peer,
        buffer,
        envelope,
        context: (!is_unheard).then_some(context),
        level,
        is_injected,
        has_more: flags & sys::FI_MORE != 0,
    };
    endpoint
        .run(
            #[inline(always)]
            |engine, tx| engine.send(tx, &send),
        )
        .map_err(refusal_error)
}

/// Which messages a receive takes.
#[derive(Clone, Copy)]
pub struct Wanted {
    pub from: sys::fi_addr_t,
    /// The tag, and the bits of it to ignore.
    pub tag: Option<(u64, u64)>,
}

impl Wanted {
    #[inline(always)]
    fn pattern(self, endpoint: &mut Call) -> Result<MatchPattern, Error> {
        let is_directed =
            self.from != sys::FI_ADDR_UNSPEC && endpoint.caps & sys::FI_DIRECTED_RECV != 0;
        let (tag, ignore) = self.tag.unwrap_or_default();
        Ok(MatchPattern {
            source: is_directed.then(|| endpoint.peer(self.from)).transpose()?,
            tag,
            ignore,
        })
    }
}

/// Without `flags` the endpoint's defaults hold.
#[inline(always)]
pub fn receive(
    endpoint: &mut Call,
    buffer: &Buffer,
    wanted: Wanted,
    token: *mut c_void,
    flags: Option<u64>,
) -> Result<(), Error> {
    let tagged = wanted.tag.is_some();
    let flags =
        flags.unwrap_or(endpoint.receive_flags & !if tagged { sys::FI_MULTI_RECV } else { 0 });
    let context = context_of(token, endpoint.bindings().receive.as_ref(), flags);
    if flags & !RECEIVE_FLAGS != 0 {
        return receive_otherwise(endpoint, buffer, wanted, context, flags & !RECEIVE_FLAGS);
    }
    let pattern = wanted.pattern(endpoint)?;
    endpoint
        .run(|engine, tx| {
            engine.receive(
                tx,
                &Receive {
                    tagged,
                    pattern,
                    buffer,
                    context,
                },
            )
        })
        .map_err(refusal_error)
}

fn receive_otherwise(
    endpoint: &mut Call,
    buffer: &Buffer,
    wanted: Wanted,
    context: Context,
    flags: u64,
) -> Result<(), Error> {
    const CLAIM_AND_DISCARD: u64 = sys::FI_CLAIM | sys::FI_DISCARD;
    let tagged = wanted.tag.is_some();
    require(
        flags & sys::FI_CLAIM == 0 || context.token != 0,
        Error::INVALID,
    )?;
    let outcome = match flags {
        sys::FI_MULTI_RECV if !tagged => {
            require(buffer.extents().len() == 1, Error::INVALID)?;
            let least = endpoint.min_multi_recv;
            let pattern = wanted.pattern(endpoint)?;
            endpoint.run(|engine, tx| {
                engine.receive_many(
                    tx,
                    &Receive {
                        tagged,
                        pattern,
                        buffer,
                        context,
                    },
                    least,
                )
            })
        }
        sys::FI_CLAIM if tagged => {
            endpoint.run(|engine, tx| engine.receive_claimed(tx, context, Some(buffer)))
        }
        CLAIM_AND_DISCARD if tagged => {
            endpoint.run(|engine, tx| engine.receive_claimed(tx, context, None))
        }
        _ if tagged && flags & !CLAIM_AND_DISCARD == sys::FI_PEEK => {
            // Its completion is its whole point, whatever the binding.
            let context = Context {
                quiet: false,
                ..context
            };
            let (claims, discards) = (flags & sys::FI_CLAIM != 0, flags & sys::FI_DISCARD != 0);
            let pattern = wanted.pattern(endpoint)?;
            endpoint.run(|engine, tx| {
                engine.peek(
                    tx,
                    &Peek {
                        pattern,
                        context,
                        claims,
                        discards,
                    },
                )
            })
        }
        _ => return Err(BAD_FLAGS),
    };
    outcome.map_err(refusal_error)
}

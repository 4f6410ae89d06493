//! What all forms of atomic call come down to, and which of them plait supports.

use std::ffi::c_void;

use plait_engine::atomic::{Atomic, Datatype, Op};
use plait_engine::limits::MAX_ATOMIC_BYTES;
use plait_engine::{Buffer, OneSided};
use plait_ffi::{Error, sys};

use crate::abi::buffers::{Descriptor, Descriptors, gathered, single};
use crate::abi::message::{Form, data_if};
use crate::abi::rma::{self, Place};
use crate::abi::{array, given, require};
use crate::device::Locator;
use crate::limits::RMA_IOV_LIMIT;
use crate::worker;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    Fetching,
    Comparing,
}

/// The operation, on as many elements as one call may take.
pub fn support(kind: Kind, datatype: sys::fi_datatype, op: sys::fi_op) -> Result<Atomic, Error> {
    let known = Datatype::from_number(datatype).zip(Op::from_number(op));
    let fits = |&(datatype, op): &(Datatype, Op)| {
        op.is_defined_for(datatype)
            && op.compares() == (kind == Kind::Comparing)
            && (op != Op::Read || kind == Kind::Fetching)
    };
    let (datatype, op) = known.filter(fits).ok_or(Error(sys::FI_EOPNOTSUPP))?;
    Ok(Atomic {
        op,
        datatype,
        count: MAX_ATOMIC_BYTES / datatype.size(),
        fetches: kind != Kind::Plain,
    })
}

#[derive(Clone, Copy)]
pub enum Elements<'a> {
    One(*const c_void, usize, Descriptor),
    Many(&'a [sys::fi_ioc], Descriptors<'a>),
}

impl Elements<'_> {
    /// # Safety
    /// Each array is null or has `count` entries.
    pub unsafe fn many(
        locator: Locator,
        parts: *const sys::fi_ioc,
        descs: *mut Descriptor,
        count: usize,
    ) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        unsafe {
            Ok(Self::Many(
                array(parts, count)?,
                Descriptors::new(locator, descs, count),
            ))
        }
    }

    /// A read has none, and may pass null with any count.
    ///
    /// # Safety
    /// As for [`Self::many`].
    pub unsafe fn operands(
        locator: Locator,
        parts: *const sys::fi_ioc,
        descs: *mut Descriptor,
        count: usize,
    ) -> Result<Self, Error> {
        // SAFETY: the caller's promise.
        unsafe {
            Self::many(
                locator,
                parts,
                descs,
                if parts.is_null() { 0 } else { count },
            )
        }
    }

    fn count(self) -> usize {
        match self {
            Self::One(_, count, _) => count,
            Self::Many(parts, _) => parts
                .iter()
                .fold(0, |sum, part| sum.saturating_add(part.count)),
        }
    }

    /// The bytes of the first `atomic.count` elements.
    fn buffer(self, locator: Locator, atomic: &Atomic) -> Result<Buffer, Error> {
        let bytes = |count: usize| count.saturating_mul(atomic.datatype.size());
        let all = match self {
            Self::One(start, count, desc) => single(locator, start, bytes(count), desc),
            Self::Many(parts, descs) => gathered(
                locator,
                parts.iter().map(|part| (part.addr, bytes(part.count))),
                descs,
            ),
        };
        all?.slice(0, atomic.span()).ok_or(Error::INVALID)
    }
}

pub struct Call<'a> {
    operands: Elements<'a>,
    results: Option<Elements<'a>>,
    compare: Option<Elements<'a>>,
    place: Place,
    /// The most elements that the remote range holds.
    room: usize,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    data: Option<u64>,
    form: Form,
}

impl<'a> Call<'a> {
    pub fn new(
        operands: Elements<'a>,
        place: Place,
        datatype: sys::fi_datatype,
        op: sys::fi_op,
        form: Form,
    ) -> Self {
        Self {
            operands,
            results: None,
            compare: None,
            place,
            room: usize::MAX,
            datatype,
            op,
            data: None,
            form,
        }
    }

    /// # Safety
    /// The message's arrays are as long as it says.
    pub unsafe fn of_message(
        locator: Locator,
        msg: &'a sys::fi_msg_atomic,
        flags: u64,
    ) -> Result<Self, Error> {
        require(msg.rma_iov_count == RMA_IOV_LIMIT, Error::INVALID)?;
        // SAFETY: the caller's promise.
        let (operands, range) = unsafe {
            (
                Elements::operands(locator, msg.msg_iov, msg.desc, msg.iov_count)?,
                given(msg.rma_iov)?,
            )
        };
        let place = Place {
            peer: msg.addr,
            address: range.addr,
            key: range.key,
        };
        let call = Self::new(
            operands,
            place,
            msg.datatype,
            msg.op,
            Form::Flagged(msg.context, flags),
        );
        Ok(Self {
            room: range.count,
            data: data_if(flags, msg.data),
            ..call
        })
    }

    pub fn fetching(self, results: Elements<'a>) -> Self {
        Self {
            results: Some(results),
            ..self
        }
    }

    pub fn comparing(self, compare: Elements<'a>) -> Self {
        Self {
            compare: Some(compare),
            ..self
        }
    }

    pub fn start(self, endpoint: &mut worker::Call) -> Result<(), Error> {
        let kind = match (self.results, self.compare) {
            (None, _) => Kind::Plain,
            (Some(_), None) => Kind::Fetching,
            (Some(_), Some(_)) => Kind::Comparing,
        };
        let most = support(kind, self.datatype, self.op)?;
        // A read has no operands, so its results tell the count.
        let operands = Some(self.operands).filter(|_| most.op != Op::Read);
        let atomic = Atomic {
            count: operands.or(self.results).map_or(0, Elements::count),
            ..most
        };
        require(atomic.count <= most.count, Error(sys::FI_EMSGSIZE))?;
        require(atomic.count <= self.room, Error::INVALID)?;
        let buffer = |elements: Option<Elements>| {
            elements.map_or(Ok(Buffer::default()), |elements| {
                elements.buffer(endpoint.locator, &atomic)
            })
        };
        let work = OneSided::Atomic {
            atomic,
            operands: buffer(operands)?,
            compare: buffer(self.compare)?,
            results: buffer(self.results)?,
        };
        rma::start(endpoint, &work, self.place, self.data, self.form)
    }
}

//! fi_rma(3). Every operation completes once its target has carried it out.

use std::ffi::c_void;
use std::ptr::null_mut;

use plait_engine::{Buffer, OneSided, Target};
use plait_ffi::{Error, sys};

use super::buffers::{single, vectored};
use super::endpoint::operate;
use super::message::{Form, Transmit, data_if};
use super::{given, require};
use crate::device::Locator;
use crate::worker::{Call, refusal_error};

pub static OPS: sys::fi_ops_rma = sys::fi_ops_rma {
    size: size_of::<sys::fi_ops_rma>(),
    read: Some(read),
    readv: Some(readv),
    readmsg: Some(readmsg),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    writedata: Some(writedata),
    injectdata: Some(injectdata),
};

#[derive(Clone, Copy)]
pub struct Place {
    pub peer: sys::fi_addr_t,
    pub address: u64,
    pub key: u64,
}

pub fn start(
    endpoint: &mut Call,
    work: &OneSided,
    place: Place,
    data: Option<u64>,
    form: Form,
) -> Result<(), Error> {
    let (capability, copied) = match work {
        OneSided::Write { from } => (sys::FI_RMA, from.len()),
        OneSided::Read { .. } => (sys::FI_RMA, 0),
        OneSided::Atomic { operands, .. } => (sys::FI_ATOMIC, operands.len()),
    };
    require(endpoint.caps & capability != 0, Error(sys::FI_EOPNOTSUPP))?;
    let Transmit { peer, context, .. } = Transmit::check(endpoint, place.peer, form, copied, 0)?;
    let target = Target {
        key: place.key,
        address: place.address,
    };
    endpoint
        .run(|engine, tx| engine.one_sided(tx, peer, work, target, data, context))
        .map_err(refusal_error)
}

fn get(endpoint: &mut Call, into: Buffer, place: Place, form: Form) -> Result<(), Error> {
    start(endpoint, &OneSided::Read { into }, place, None, form)
}

fn put(
    endpoint: &mut Call,
    from: Buffer,
    place: Place,
    data: Option<u64>,
    form: Form,
) -> Result<(), Error> {
    start(endpoint, &OneSided::Write { from }, place, data, form)
}

/// The local bytes and the one remote range, which must hold them.
///
/// # Safety
/// The message's arrays are as long as it says.
unsafe fn unpack(locator: Locator, msg: &sys::fi_msg_rma) -> Result<(Buffer, Place), Error> {
    require(
        msg.rma_iov_count == crate::limits::RMA_IOV_LIMIT,
        Error::INVALID,
    )?;
    // SAFETY: the caller's promise.
    let (buffer, range) = unsafe {
        (
            vectored(locator, msg.msg_iov, msg.desc, msg.iov_count)?,
            given(msg.rma_iov)?,
        )
    };
    require(buffer.len() <= range.len, Error::INVALID)?;
    Ok((
        buffer,
        Place {
            peer: msg.addr,
            address: range.addr,
            key: range.key,
        },
    ))
}

unsafe extern "C" fn read(
    ep: *mut sys::fid_ep,
    buf: *mut c_void,
    len: usize,
    desc: *mut c_void,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            get(
                endpoint,
                single(endpoint.locator, buf, len, desc)?,
                Place { peer, address, key },
                Form::Plain(context),
            )
        })
    }
}

unsafe extern "C" fn readv(
    ep: *mut sys::fid_ep,
    iov: *const sys::iovec,
    descs: *mut *mut c_void,
    count: usize,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            get(
                endpoint,
                vectored(endpoint.locator, iov, descs, count)?,
                Place { peer, address, key },
                Form::Plain(context),
            )
        })
    }
}

unsafe extern "C" fn readmsg(
    ep: *mut sys::fid_ep,
    msg: *const sys::fi_msg_rma,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            let msg = given(msg)?;
            let (into, place) = unpack(endpoint.locator, msg)?;
            get(endpoint, into, place, Form::Flagged(msg.context, flags))
        })
    }
}

unsafe extern "C" fn write(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    len: usize,
    desc: *mut c_void,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            put(
                endpoint,
                single(endpoint.locator, buf, len, desc)?,
                Place { peer, address, key },
                None,
                Form::Plain(context),
            )
        })
    }
}

unsafe extern "C" fn writev(
    ep: *mut sys::fid_ep,
    iov: *const sys::iovec,
    descs: *mut *mut c_void,
    count: usize,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            put(
                endpoint,
                vectored(endpoint.locator, iov, descs, count)?,
                Place { peer, address, key },
                None,
                Form::Plain(context),
            )
        })
    }
}

unsafe extern "C" fn writemsg(
    ep: *mut sys::fid_ep,
    msg: *const sys::fi_msg_rma,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            let msg = given(msg)?;
            let (from, place) = unpack(endpoint.locator, msg)?;
            put(
                endpoint,
                from,
                place,
                data_if(flags, msg.data),
                Form::Flagged(msg.context, flags),
            )
        })
    }
}

unsafe extern "C" fn inject(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    len: usize,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            put(
                endpoint,
                single(endpoint.locator, buf, len, null_mut())?,
                Place { peer, address, key },
                None,
                Form::Inject,
            )
        })
    }
}

unsafe extern "C" fn writedata(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    len: usize,
    desc: *mut c_void,
    data: u64,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            put(
                endpoint,
                single(endpoint.locator, buf, len, desc)?,
                Place { peer, address, key },
                Some(data),
                Form::Plain(context),
            )
        })
    }
}

unsafe extern "C" fn injectdata(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    len: usize,
    data: u64,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            put(
                endpoint,
                single(endpoint.locator, buf, len, null_mut())?,
                Place { peer, address, key },
                Some(data),
                Form::Inject,
            )
        })
    }
}

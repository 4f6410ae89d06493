//! fi_atomic(3).

use std::ffi::{c_int, c_void};

use plait_ffi::{Error, sys};

use self::call::{Call, Elements, Kind, support};
use super::endpoint::operate;
use super::message::Form;
use super::rma::Place;
use super::{BAD_FLAGS, given, guarded};

mod call;

pub static OPS: sys::fi_ops_atomic = sys::fi_ops_atomic {
    size: size_of::<sys::fi_ops_atomic>(),
    write: Some(write),
    writev: Some(writev),
    writemsg: Some(writemsg),
    inject: Some(inject),
    readwrite: Some(readwrite),
    readwritev: Some(readwritev),
    readwritemsg: Some(readwritemsg),
    compwrite: Some(compwrite),
    compwritev: Some(compwritev),
    compwritemsg: Some(compwritemsg),
    writevalid: Some(writevalid),
    readwritevalid: Some(readwritevalid),
    compwritevalid: Some(compwritevalid),
};

unsafe extern "C" fn write(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    count: usize,
    desc: *mut c_void,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::new(
                Elements::One(buf, count, desc),
                Place { peer, address, key },
                datatype,
                op,
                Form::Plain(context),
            )
            .start(endpoint)
        })
    }
}

unsafe extern "C" fn writev(
    ep: *mut sys::fid_ep,
    iov: *const sys::fi_ioc,
    descs: *mut *mut c_void,
    count: usize,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::new(
                Elements::many(endpoint.locator, iov, descs, count)?,
                Place { peer, address, key },
                datatype,
                op,
                Form::Plain(context),
            )
            .start(endpoint)
        })
    }
}

unsafe extern "C" fn writemsg(
    ep: *mut sys::fid_ep,
    msg: *const sys::fi_msg_atomic,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::of_message(endpoint.locator, given(msg)?, flags)?.start(endpoint)
        })
    }
}

unsafe extern "C" fn inject(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    count: usize,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::new(
                Elements::One(buf, count, std::ptr::null_mut()),
                Place { peer, address, key },
                datatype,
                op,
                Form::Inject,
            )
            .start(endpoint)
        })
    }
}

unsafe extern "C" fn readwrite(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    count: usize,
    desc: *mut c_void,
    result: *mut c_void,
    result_desc: *mut c_void,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::new(
                Elements::One(buf, count, desc),
                Place { peer, address, key },
                datatype,
                op,
                Form::Plain(context),
            )
            .fetching(Elements::One(result, count, result_desc))
            .start(endpoint)
        })
    }
}

unsafe extern "C" fn readwritev(
    ep: *mut sys::fid_ep,
    iov: *const sys::fi_ioc,
    descs: *mut *mut c_void,
    count: usize,
    results: *mut sys::fi_ioc,
    result_descs: *mut *mut c_void,
    result_count: usize,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::new(
                Elements::operands(endpoint.locator, iov, descs, count)?,
                Place { peer, address, key },
                datatype,
                op,
                Form::Plain(context),
            )
            .fetching(Elements::many(
                endpoint.locator,
                results,
                result_descs,
                result_count,
            )?)
            .start(endpoint)
        })
    }
}

unsafe extern "C" fn readwritemsg(
    ep: *mut sys::fid_ep,
    msg: *const sys::fi_msg_atomic,
    results: *mut sys::fi_ioc,
    result_descs: *mut *mut c_void,
    result_count: usize,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::of_message(endpoint.locator, given(msg)?, flags)?
                .fetching(Elements::many(
                    endpoint.locator,
                    results,
                    result_descs,
                    result_count,
                )?)
                .start(endpoint)
        })
    }
}

unsafe extern "C" fn compwrite(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    count: usize,
    desc: *mut c_void,
    compare: *const c_void,
    compare_desc: *mut c_void,
    result: *mut c_void,
    result_desc: *mut c_void,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::new(
                Elements::One(buf, count, desc),
                Place { peer, address, key },
                datatype,
                op,
                Form::Plain(context),
            )
            .fetching(Elements::One(result, count, result_desc))
            .comparing(Elements::One(compare, count, compare_desc))
            .start(endpoint)
        })
    }
}

unsafe extern "C" fn compwritev(
    ep: *mut sys::fid_ep,
    iov: *const sys::fi_ioc,
    descs: *mut *mut c_void,
    count: usize,
    compares: *const sys::fi_ioc,
    compare_descs: *mut *mut c_void,
    compare_count: usize,
    results: *mut sys::fi_ioc,
    result_descs: *mut *mut c_void,
    result_count: usize,
    peer: sys::fi_addr_t,
    address: u64,
    key: u64,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::new(
                Elements::many(endpoint.locator, iov, descs, count)?,
                Place { peer, address, key },
                datatype,
                op,
                Form::Plain(context),
            )
            .fetching(Elements::many(
                endpoint.locator,
                results,
                result_descs,
                result_count,
            )?)
            .comparing(Elements::many(
                endpoint.locator,
                compares,
                compare_descs,
                compare_count,
            )?)
            .start(endpoint)
        })
    }
}

unsafe extern "C" fn compwritemsg(
    ep: *mut sys::fid_ep,
    msg: *const sys::fi_msg_atomic,
    compares: *const sys::fi_ioc,
    compare_descs: *mut *mut c_void,
    compare_count: usize,
    results: *mut sys::fi_ioc,
    result_descs: *mut *mut c_void,
    result_count: usize,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            Call::of_message(endpoint.locator, given(msg)?, flags)?
                .fetching(Elements::many(
                    endpoint.locator,
                    results,
                    result_descs,
                    result_count,
                )?)
                .comparing(Elements::many(
                    endpoint.locator,
                    compares,
                    compare_descs,
                    compare_count,
                )?)
                .start(endpoint)
        })
    }
}

/// # Safety
/// `count` is null or has room for the answer.
unsafe fn tell_count(
    kind: Kind,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    count: *mut usize,
) -> c_int {
    // SAFETY: the caller's promise.
    let count = unsafe { count.as_mut() };
    guarded(|| {
        support(kind, datatype, op)
            .map(|most| count.into_iter().for_each(|count| *count = most.count))
    })
}

unsafe extern "C" fn writevalid(
    _: *mut sys::fid_ep,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    count: *mut usize,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    unsafe { tell_count(Kind::Plain, datatype, op, count) }
}

unsafe extern "C" fn readwritevalid(
    _: *mut sys::fid_ep,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    count: *mut usize,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    unsafe { tell_count(Kind::Fetching, datatype, op, count) }
}

unsafe extern "C" fn compwritevalid(
    _: *mut sys::fid_ep,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    count: *mut usize,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    unsafe { tell_count(Kind::Comparing, datatype, op, count) }
}

pub unsafe extern "C" fn query(
    _: *mut sys::fid_domain,
    datatype: sys::fi_datatype,
    op: sys::fi_op,
    attr: *mut sys::fi_atomic_attr,
    flags: u64,
) -> c_int {
    guarded(|| {
        let kind = match flags {
            0 => Kind::Plain,
            sys::FI_FETCH_ATOMIC => Kind::Fetching,
            sys::FI_COMPARE_ATOMIC => Kind::Comparing,
            _ if flags & sys::FI_TAGGED != 0 => return Err(Error(sys::FI_EOPNOTSUPP)),
            _ => return Err(BAD_FLAGS),
        };
        let most = support(kind, datatype, op)?;
        // SAFETY: it is null or has room for the answer.
        if let Some(attr) = unsafe { attr.as_mut() } {
            (attr.count, attr.size) = (most.count, most.datatype.size());
        }
        Ok(())
    })
}

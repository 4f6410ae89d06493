//! fi_tagged(3).

use std::ffi::c_void;
use std::ptr::null_mut;

use plait_engine::Envelope;
use plait_ffi::sys;

use super::buffers::{single, vectored};
use super::endpoint::operate;
use super::given;
use super::message::{self, Form, Wanted, data_if};

pub static OPS: sys::fi_ops_tagged = sys::fi_ops_tagged {
    size: size_of::<sys::fi_ops_tagged>(),
    recv: Some(recv),
    recvv: Some(recvv),
    recvmsg: Some(recvmsg),
    send: Some(send),
    sendv: Some(sendv),
    sendmsg: Some(sendmsg),
    inject: Some(inject),
    senddata: Some(senddata),
    injectdata: Some(injectdata),
};

fn envelope(tag: u64, data: Option<u64>) -> Envelope {
    Envelope {
        tagged: true,
        tag,
        data,
    }
}

unsafe extern "C" fn recv(
    ep: *mut sys::fid_ep,
    buf: *mut c_void,
    len: usize,
    desc: *mut c_void,
    from: sys::fi_addr_t,
    tag: u64,
    ignore: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            message::receive(
                endpoint,
                &single(endpoint.locator, buf, len, desc)?,
                Wanted {
                    from,
                    tag: Some((tag, ignore)),
                },
                context,
                None,
            )
        })
    }
}

unsafe extern "C" fn recvv(
    ep: *mut sys::fid_ep,
    iov: *const sys::iovec,
    descs: *mut *mut c_void,
    count: usize,
    from: sys::fi_addr_t,
    tag: u64,
    ignore: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            message::receive(
                endpoint,
                &vectored(endpoint.locator, iov, descs, count)?,
                Wanted {
                    from,
                    tag: Some((tag, ignore)),
                },
                context,
                None,
            )
        })
    }
}

unsafe extern "C" fn recvmsg(
    ep: *mut sys::fid_ep,
    msg: *const sys::fi_msg_tagged,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            let msg = given(msg)?;
            let wanted = Wanted {
                from: msg.addr,
                tag: Some((msg.tag, msg.ignore)),
            };
            message::receive(
                endpoint,
                &vectored(endpoint.locator, msg.msg_iov, msg.desc, msg.iov_count)?,
                wanted,
                msg.context,
                Some(flags),
            )
        })
    }
}

unsafe extern "C" fn send(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    len: usize,
    desc: *mut c_void,
    to: sys::fi_addr_t,
    tag: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            message::send(
                endpoint,
                &single(endpoint.locator, buf, len, desc)?,
                to,
                envelope(tag, None),
                Form::Plain(context),
            )
        })
    }
}

unsafe extern "C" fn sendv(
    ep: *mut sys::fid_ep,
    iov: *const sys::iovec,
    descs: *mut *mut c_void,
    count: usize,
    to: sys::fi_addr_t,
    tag: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            message::send(
                endpoint,
                &vectored(endpoint.locator, iov, descs, count)?,
                to,
                envelope(tag, None),
                Form::Plain(context),
            )
        })
    }
}

unsafe extern "C" fn sendmsg(
    ep: *mut sys::fid_ep,
    msg: *const sys::fi_msg_tagged,
    flags: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            let msg = given(msg)?;
            let (envelope, form) = (
                envelope(msg.tag, data_if(flags, msg.data)),
                Form::Flagged(msg.context, flags),
            );
            message::send(
                endpoint,
                &vectored(endpoint.locator, msg.msg_iov, msg.desc, msg.iov_count)?,
                msg.addr,
                envelope,
                form,
            )
        })
    }
}

unsafe extern "C" fn inject(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    len: usize,
    to: sys::fi_addr_t,
    tag: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            message::send(
                endpoint,
                &single(endpoint.locator, buf, len, null_mut())?,
                to,
                envelope(tag, None),
                Form::Inject,
            )
        })
    }
}

unsafe extern "C" fn senddata(
    ep: *mut sys::fid_ep,
    buf: *const c_void,
    len: usize,
    desc: *mut c_void,
    data: u64,
    to: sys::fi_addr_t,
    tag: u64,
    context: *mut c_void,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            message::send(
                endpoint,
                &single(endpoint.locator, buf, len, desc)?,
                to,
                envelope(tag, Some(data)),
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
    to: sys::fi_addr_t,
    tag: u64,
) -> isize {
    // SAFETY: the arguments are libfabric's.
    unsafe {
        operate(ep, |endpoint| {
            message::send(
                endpoint,
                &single(endpoint.locator, buf, len, null_mut())?,
                to,
                envelope(tag, Some(data)),
                Form::Inject,
            )
        })
    }
}

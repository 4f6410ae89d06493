//! Endpoints: opening, binding, names and cancellation.

use std::ffi::{c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plait_engine::Address;
use plait_ffi::{Error, InfoRef, sys};

use super::av::Vector;
use super::cntr::CounterObject;
use super::cq::QueueObject;
use super::domain::{DomainObject, Parent};
use super::eq::EventQueue;
use super::object::{self, body, class, downcast, publish, table};
use super::unsupported::{COLLECTIVE, none};
use super::{
    BAD_FLAGS, atomic, copy_out, getinfo, given, guarded, msg, options, posting, require, rma,
    tagged,
};
use crate::domain::Name;
use crate::memory;
use crate::sink::{Counter, Queue};
use crate::worker::{Bindings, Call, Counted, Endpoint, QueueBinding, Worker, Workers};

const BAD_STATE: Error = Error(sys::FI_EOPBADSTATE);

pub struct EndpointObject {
    parent: Parent,
    pub worker: Arc<Worker>,
    address: Address,
}

class!(EndpointObject: fid_ep, FI_CLASS_EP, close, bind, control);

static OPS: sys::fi_ops_ep = sys::fi_ops_ep {
    size: size_of::<sys::fi_ops_ep>(),
    cancel: Some(cancel),
    getopt: Some(options::get),
    setopt: Some(options::set),
    tx_ctx: none(),
    rx_ctx: none(),
    rx_size_left: none(),
    tx_size_left: none(),
};

static CM: sys::fi_ops_cm = sys::fi_ops_cm {
    size: size_of::<sys::fi_ops_cm>(),
    setname: none(),
    getname: Some(getname),
    getpeer: none(),
    connect: none(),
    listen: none(),
    accept: none(),
    reject: none(),
    shutdown: none(),
    join: none(),
};

/// Runs a data transfer call.
///
/// # Safety
/// `ep` is an endpoint, and the buffers that `call` gives the engine are the application's, which
/// libfabric's rules keep valid until their operations complete.
#[inline(always)]
pub unsafe fn operate(
    ep: *mut sys::fid_ep,
    call: impl FnOnce(&mut Call) -> Result<(), Error>,
) -> isize {
    // SAFETY: the caller's promise.
    posting(|| unsafe { body::<EndpointObject>(ep).worker.operate(call) })
}

pub unsafe extern "C" fn open(
    domain: *mut sys::fid_domain,
    info: *mut sys::fi_info,
    out: *mut *mut sys::fid_ep,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let (
            DomainObject {
                parent, auth_key, ..
            },
            info,
        ) = (body(domain), InfoRef::new(given(info)?));
        getinfo::check(info)?;
        publish(out, context, |fid| {
            let endpoint = Endpoint::open(
                info,
                getinfo::caps_of(info),
                auth_key.as_deref(),
                parent.domain.regions.clone(),
            )?;
            super::entry::note_endpoint();
            let address = endpoint.address().clone();
            let worker = parent.domain.add_worker(endpoint);
            let tables = sys::fid_ep {
                fid,
                ops: table(&OPS),
                cm: table(&CM),
                msg: table(&msg::OPS),
                rma: table(&rma::OPS),
                tagged: table(&tagged::OPS),
                atomic: table(&atomic::OPS),
                collective: table(&COLLECTIVE),
            };
            Ok((
                tables,
                EndpointObject {
                    parent: parent.clone(),
                    worker,
                    address,
                },
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    let release = |object: &EndpointObject| object.parent.domain.close_worker(&object.worker);
    // SAFETY: the object is an endpoint.
    unsafe { object::close(fid, release) }
}

unsafe extern "C" fn bind(fid: *mut sys::fid, other: *mut sys::fid, flags: u64) -> c_int {
    // SAFETY: the first object is an endpoint, and the other is open.
    guarded(|| unsafe {
        let EndpointObject { parent, worker, .. } = body(fid);
        let own = |other: &Parent| require(other.is(parent), Error(sys::FI_EDOMAIN));
        let mut locked = worker.lock()?;
        let endpoint = locked.endpoint()?;
        // fi_endpoint(3) wants counters bound before fi_enable too, but other providers take them
        // later, and Sandia OpenSHMEM relies on that.
        let is_counter = downcast::<CounterObject>(other).is_some();
        require(is_counter || !endpoint.is_enabled(), BAD_STATE)?;
        let (workers, slot) = if let Some(QueueObject { parent, queue, .. }) = downcast(other) {
            own(parent)?;
            (
                &queue.workers,
                bind_queue(endpoint.bindings_mut(), queue, flags)?,
            )
        } else if let Some(CounterObject { parent, counter }) = downcast(other) {
            own(parent).and_then(|()| bind_counter(endpoint, counter, flags))?;
            (&counter.workers, Workers::NO_ENTRIES)
        } else if let Some(Vector { parent, addresses }) = downcast(other) {
            return own(parent).and_then(|()| endpoint.bind_addresses(addresses));
        } else {
            return downcast::<EventQueue>(other)
                .map(drop)
                .ok_or(Error::INVALID);
        };
        drop(locked);
        workers.add(worker, slot);
        Ok(())
    })
}

/// Returns which of the worker's lists has the queue's entries.
fn bind_queue(bindings: &mut Bindings, queue: &Arc<Queue>, flags: u64) -> Result<usize, Error> {
    const SIDES: u64 = sys::FI_TRANSMIT | sys::FI_RECV;
    require(
        flags & SIDES != 0 && flags & !(SIDES | sys::FI_SELECTIVE_COMPLETION) == 0,
        BAD_FLAGS,
    )?;
    let slot = usize::from(
        bindings
            .queues()
            .any(|other| !Arc::ptr_eq(&other.queue, queue)),
    );
    let sides = [
        (sys::FI_TRANSMIT, &mut bindings.transmit),
        (sys::FI_RECV, &mut bindings.receive),
    ];
    require(
        sides
            .iter()
            .all(|(flag, side)| flags & flag == 0 || side.is_none()),
        Error::INVALID,
    )?;
    for (_, side) in sides.into_iter().filter(|(flag, _)| flags & flag != 0) {
        *side = Some(QueueBinding {
            queue: queue.clone(),
            slot,
            is_selective: flags & sys::FI_SELECTIVE_COMPLETION != 0,
        });
    }
    Ok(slot)
}

fn bind_counter(endpoint: &mut Endpoint, counter: &Arc<Counter>, flags: u64) -> Result<(), Error> {
    require(flags & !Counted::FLAGS.iter().sum::<u64>() == 0, BAD_FLAGS)?;
    // Programs bind these without the capability too, and then expect no counts.
    let flags = match endpoint.caps & sys::FI_RMA_EVENT {
        0 => flags & !(sys::FI_REMOTE_READ | sys::FI_REMOTE_WRITE),
        _ => flags,
    };
    let counters = Counted::FLAGS
        .iter()
        .zip(&mut endpoint.bindings_mut().counters);
    let meant = Vec::from_iter(
        counters
            .filter(|(flag, _)| flags & **flag != 0)
            .map(|(_, bound)| bound),
    );
    require(meant.iter().all(|bound| bound.is_none()), Error::INVALID)?;
    meant
        .into_iter()
        .for_each(|bound| *bound = Some(counter.clone()));
    Ok(())
}

unsafe extern "C" fn control(fid: *mut sys::fid, command: c_int, argument: *mut c_void) -> c_int {
    guarded(|| {
        // SAFETY: the object is an endpoint.
        let EndpointObject { parent, worker, .. } = unsafe { body(fid) };
        match command {
            sys::FI_ENABLE => parent.domain.enable(worker),
            sys::FI_GETOPSFLAG | sys::FI_SETOPSFLAG => {
                const SIDES: u64 = sys::FI_TRANSMIT | sys::FI_RECV;
                // SAFETY: both commands take a pointer to flags.
                let flags = unsafe { argument.cast::<u64>().as_mut() }.ok_or(Error::INVALID)?;
                let mut locked = worker.lock()?;
                let endpoint = locked.endpoint()?;
                let defaults = match *flags & SIDES {
                    sys::FI_TRANSMIT => &mut endpoint.transmit_flags,
                    sys::FI_RECV => &mut endpoint.receive_flags,
                    _ => return Err(Error::INVALID),
                };
                if command == sys::FI_GETOPSFLAG {
                    *flags = *defaults
                } else {
                    *defaults = *flags & !SIDES
                }
                Ok(())
            }
            _ => Err(Error::NOT_IMPLEMENTED),
        }
    })
}

/// Only receives can be cancelled. As in other providers, finding none is no error.
unsafe extern "C" fn cancel(fid: *mut sys::fid, context: *mut c_void) -> isize {
    let call = |endpoint: &mut Call| {
        endpoint.run(|engine, _| engine.cancel(memory::address_of(context)));
        Ok(())
    };
    // SAFETY: the object is an endpoint.
    unsafe { operate(fid.cast(), call) }
}

unsafe extern "C" fn getname(fid: *mut sys::fid, out: *mut c_void, len: *mut usize) -> c_int {
    // SAFETY: `out` has room for `*len` bytes.
    guarded(|| unsafe {
        let (object, len) = (
            body::<EndpointObject>(fid),
            len.as_mut().ok_or(Error::INVALID)?,
        );
        let name = Name::within(&object.address, *len);
        let bytes = name.bytes();
        let copied = copy_out(bytes, out, std::mem::replace(len, bytes.len()));
        require(copied == bytes.len(), Error(sys::FI_ETOOSMALL))?;
        object.parent.domain.name_len.store(copied, Relaxed);
        Ok(())
    })
}

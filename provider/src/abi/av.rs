//! Address vectors. Every type of vector numbers its addresses as FI_AV_TABLE does.

use std::ffi::{c_char, c_int, c_void};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use plait_engine::Address;
use plait_engine::wire::address::PREAMBLE_LEN;
use plait_ffi::{Error, sys};

use super::domain::{DomainObject, Parent};
use super::object::{self, body, class, publish, table};
use super::unsupported::none;
use super::{BAD_FLAGS, BUSY, array, copy_out, copy_text, counting, guarded, require};
use crate::domain::{Addresses, Name};
use crate::setup;

pub struct Vector {
    pub parent: Parent,
    /// Each endpoint that is bound to it holds a clone.
    pub addresses: Arc<Addresses>,
}

class!(Vector: fid_av, FI_CLASS_AV, close);

static OPS: sys::fi_ops_av = sys::fi_ops_av {
    size: size_of::<sys::fi_ops_av>(),
    insert: Some(insert),
    insertsvc: none(),
    insertsym: none(),
    remove: Some(remove),
    lookup: Some(lookup),
    straddr: Some(straddr),
    av_set: none(),
};

pub unsafe extern "C" fn open(
    domain: *mut sys::fid_domain,
    attr: *mut sys::fi_av_attr,
    out: *mut *mut sys::fid_av,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arguments are libfabric's.
    guarded(|| unsafe {
        let (domain, attr) = (
            body::<DomainObject>(domain),
            attr.as_mut().ok_or(Error::INVALID)?,
        );
        require(
            attr.name.is_null() && attr.flags & !sys::FI_SYMMETRIC == 0,
            Error::NOT_IMPLEMENTED,
        )?;
        require(attr.type_ <= sys::FI_AV_TABLE, Error::INVALID)?;
        if attr.type_ == sys::FI_AV_UNSPEC {
            attr.type_ = if domain.av_type == sys::FI_AV_MAP {
                sys::FI_AV_MAP
            } else {
                sys::FI_AV_TABLE
            };
        }
        let vector = Vector {
            parent: domain.parent.clone(),
            addresses: Arc::default(),
        };
        publish(out, context, |fid| {
            Ok((
                sys::fid_av {
                    fid,
                    ops: table(&OPS),
                },
                vector,
            ))
        })
    })
}

unsafe extern "C" fn close(fid: *mut sys::fid) -> c_int {
    // SAFETY: the object is a vector.
    unsafe {
        object::close(fid, |vector: &Vector| {
            require(Arc::strong_count(&vector.addresses) == 1, BUSY)
        })
    }
}

unsafe extern "C" fn insert(
    av: *mut sys::fid_av,
    names: *const c_void,
    count: usize,
    out: *mut sys::fi_addr_t,
    flags: u64,
    context: *mut c_void,
) -> c_int {
    // SAFETY: the arrays, of which the last two are optional, have `count` elements each.
    let inserted = counting(|| unsafe {
        require(flags & !(sys::FI_MORE | sys::FI_SYNC_ERR) == 0, BAD_FLAGS)?;
        let tells_errors = flags & sys::FI_SYNC_ERR != 0;
        require(!tells_errors || !context.is_null(), Error::INVALID)?;
        let (vector, mut inserted) = (body::<Vector>(av), 0);
        // All have the length of the first. If that is a bad one, the length of the application's
        // own name is the best guess.
        let stated = stated_len(names.cast(), count)?;
        let stride = stated.unwrap_or_else(|| vector.parent.domain.name_len.load(Relaxed));
        let total = stride.checked_mul(count).ok_or(Error::INVALID)?;
        for (at, bytes) in array(names.cast(), total)?.chunks(stride).enumerate() {
            let index = Name::read(bytes)
                .and_then(|name| vector.addresses.insert(&name))
                .inspect_err(|why| setup::alert_once(format!("refused an address: {why}")));
            inserted += usize::from(index.is_ok());
            if !out.is_null() {
                out.add(at).write(index.unwrap_or(sys::FI_ADDR_NOTAVAIL));
            }
            if tells_errors {
                context
                    .cast::<c_int>()
                    .add(at)
                    .write(index.map_or(sys::FI_EINVAL, |_| 0));
            }
        }
        Ok(inserted)
    });
    inserted as c_int
}

/// The length that the first of so many names states, if it is plait's.
///
/// # Safety
/// `names` is null or holds `count` addresses of any provider.
unsafe fn stated_len(names: *const u8, count: usize) -> Result<Option<usize>, Error> {
    // SAFETY: no address is shorter than this.
    let start = unsafe { array(names, count.min(1) * PREAMBLE_LEN) }?;
    Ok(Address::stated_len(start))
}

unsafe extern "C" fn remove(
    av: *mut sys::fid_av,
    indexes: *mut sys::fi_addr_t,
    count: usize,
    flags: u64,
) -> c_int {
    guarded(|| {
        // SAFETY: the arguments are libfabric's.
        let (vector, indexes) = unsafe { (body::<Vector>(av), array(indexes, count)?) };
        require(flags == 0, BAD_FLAGS)?;
        let mut removed = 0;
        for &index in indexes {
            removed += usize::from(
                vector
                    .parent
                    .domain
                    .remove_address(&vector.addresses, index)?,
            );
        }
        require(removed == count, Error::INVALID)
    })
}

unsafe extern "C" fn lookup(
    av: *mut sys::fid_av,
    index: sys::fi_addr_t,
    out: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: `out` has room for `*len` bytes.
    guarded(|| unsafe {
        let (name, len) = (
            body::<Vector>(av)
                .addresses
                .name(index)
                .ok_or(Error::INVALID)?,
            len.as_mut().ok_or(Error::INVALID)?,
        );
        copy_out(
            name.bytes(),
            out,
            std::mem::replace(len, name.bytes().len()),
        );
        Ok(())
    })
}

unsafe extern "C" fn straddr(
    _: *mut sys::fid_av,
    name: *const c_void,
    out: *mut c_char,
    len: *mut usize,
) -> *const c_char {
    // SAFETY: `name` is an address, and `out` has room for `*len` bytes.
    guarded(|| unsafe {
        let name = array(name.cast(), stated_len(name.cast(), 1)?.unwrap_or(0))?;
        let (text, len) = (describe(name), len.as_mut().ok_or(Error::INVALID)?);
        copy_text(text.as_bytes(), out, std::mem::replace(len, text.len() + 1));
        Ok(())
    });
    out
}

fn describe(name: &[u8]) -> String {
    let Ok(address) = Address::decode(name) else {
        return "plait://invalid".into();
    };
    let contacts: Vec<_> = address.contacts.iter().map(ToString::to_string).collect();
    let kind = if address.has_rank { "rank" } else { "pid" };
    format!(
        "plait://{}/{:012x}?{kind}={}&rails={}",
        address.host,
        address.incarnation,
        address.number,
        contacts.join(",")
    )
}

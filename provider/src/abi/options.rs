//! An endpoint's options: fi_getopt and fi_setopt.

use std::ffi::{c_int, c_void};

use plait_ffi::{Error, sys};

use super::endpoint::EndpointObject;
use super::object::body;
use super::{array, copy_out, guarded, require};
use crate::worker::Endpoint;

const NO_OPTION: Error = Error(sys::FI_ENOPROTOOPT);
const NOT_SUPPORTED: Error = Error(sys::FI_EOPNOTSUPP);

pub unsafe extern "C" fn get(
    fid: *mut sys::fid,
    level: c_int,
    name: c_int,
    value: *mut c_void,
    len: *mut usize,
) -> c_int {
    // SAFETY: the object is an endpoint, and `value` has room for `*len` bytes.
    guarded(|| unsafe {
        require(level == sys::FI_OPT_ENDPOINT, NO_OPTION)?;
        let bytes = read(body::<EndpointObject>(fid).worker.lock()?.endpoint()?, name)?;
        let len = len.as_mut().ok_or(Error::INVALID)?;
        let copied = copy_out(&bytes, value, std::mem::replace(len, bytes.len()));
        require(copied == bytes.len(), Error(sys::FI_ETOOSMALL))
    })
}

pub unsafe extern "C" fn set(
    fid: *mut sys::fid,
    level: c_int,
    name: c_int,
    value: *const c_void,
    len: usize,
) -> c_int {
    // SAFETY: the object is an endpoint, and `value` holds `len` bytes.
    guarded(|| unsafe {
        require(level == sys::FI_OPT_ENDPOINT, NO_OPTION)?;
        let value = array(value.cast(), len).unwrap_or_default();
        write(
            body::<EndpointObject>(fid).worker.lock()?.endpoint()?,
            name,
            value,
        )
    })
}

fn read(endpoint: &mut Endpoint, name: c_int) -> Result<Vec<u8>, Error> {
    match name {
        sys::FI_OPT_MIN_MULTI_RECV => Ok(endpoint.min_multi_recv.to_ne_bytes().into()),
        sys::FI_OPT_FI_HMEM_P2P => {
            let mode = match endpoint.copier().ok_or(NO_OPTION)?.allows_direct() {
                true => sys::FI_HMEM_P2P_ENABLED,
                false => sys::FI_HMEM_P2P_DISABLED,
            };
            Ok(mode.to_ne_bytes().into())
        }
        sys::FI_OPT_CUDA_API_PERMITTED => endpoint.copier().map(|_| vec![1]).ok_or(NO_OPTION),
        _ => Err(NO_OPTION),
    }
}

fn write(endpoint: &mut Endpoint, name: c_int, value: &[u8]) -> Result<(), Error> {
    match name {
        sys::FI_OPT_MIN_MULTI_RECV => endpoint.min_multi_recv = usize::from_ne_bytes(sized(value)?),
        sys::FI_OPT_FI_HMEM_P2P => {
            let copier = endpoint.copier().ok_or(NO_OPTION)?;
            match c_int::from_ne_bytes(sized(value)?) {
                sys::FI_HMEM_P2P_ENABLED | sys::FI_HMEM_P2P_PREFERRED => copier.wish_direct(true),
                sys::FI_HMEM_P2P_DISABLED => copier.wish_direct(false),
                sys::FI_HMEM_P2P_REQUIRED => return Err(NOT_SUPPORTED),
                _ => return Err(Error::INVALID),
            }
        }
        // Short messages are always copied by the driver, and so is all that a failover leaves.
        sys::FI_OPT_CUDA_API_PERMITTED => {
            endpoint.copier().ok_or(NO_OPTION)?;
            require(sized(value)? != [0], NOT_SUPPORTED)?;
        }
        _ => return Err(NO_OPTION),
    }
    Ok(())
}

fn sized<const LEN: usize>(value: &[u8]) -> Result<[u8; LEN], Error> {
    value.try_into().map_err(|_| Error::INVALID)
}

//! libfabric's declarations, as bindgen reads them from the installed headers, and the few
//! constants that it cannot read. Bits are `u64`; error codes and `mr_mode` bits are `i32`.

#[allow(non_camel_case_types, non_upper_case_globals, non_snake_case)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
mod generated {
    use libc::iovec;
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

pub use generated::*;
pub use libc::iovec;

pub const FI_ADDR_UNSPEC: fi_addr_t = u64::MAX;
pub const FI_ADDR_NOTAVAIL: fi_addr_t = u64::MAX;
pub const FI_KEY_NOTAVAIL: u64 = u64::MAX;
pub const FI_SHARED_CONTEXT: usize = usize::MAX;
pub const FI_MR_UNSPEC: i32 = 0;
pub const FI_MR_BASIC: i32 = 1;
pub const FI_MR_SCALABLE: i32 = 2;
pub const FI_LOCAL_MR: u64 = 1 << 55;
pub const FI_REG_MR: u64 = 1 << 59;
/// Known from libfabric 1.18 on.
pub const FI_OPT_CUDA_API_PERMITTED: i32 = 10;
pub const FI_ORDER_NONE: u64 = 0;
pub const FI_ORDER_STRICT: u64 = 0x1ff;
pub const FI_ORDER_DATA: u64 = 1 << 16;

/// libfabric's `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The major and minor parts of a packed version.
pub const fn version_parts(version: u32) -> (u32, u32) {
    (version >> 16, version & 0xffff)
}

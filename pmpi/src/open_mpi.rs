//! The little of Open MPI's binary interface that this library calls. It is the same in 4 and 5.

use std::ffi::{c_int, c_void};

use crate::loader;

/// How the names of its libraries begin. They mention every call, whatever the program makes.
pub const LIBRARIES: [&str; 7] = [
    "libmpi.so",
    "libmpi_cxx.so",
    "libmpi_mpifh.so",
    "libmpi_usempi",
    "libmca_common_",
    "libopen-pal.so",
    "libopen-rte.so",
];

const COMBINER_NAMED: c_int = 0;

/// A datatype, message or request.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Handle(usize);

#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Status {
    source: c_int,
    tag: c_int,
    error: c_int,
    cancelled: c_int,
    pub bytes: usize,
}

/// Whether the process has Open MPI, and its variables leave it the way through `mtl ofi`.
pub fn may_use_mtl() -> bool {
    let allows_cm = |list: String| list.contains("cm") != list.starts_with('^');
    predefined("ompi_mpi_packed").is_some() && std::env::var("OMPI_MCA_pml").map_or(true, allows_cm)
}

fn predefined(name: &str) -> Option<Handle> {
    loader::variable(name).map(|address| Handle(address.as_ptr() as usize))
}

type Callback<T> = unsafe extern "C" fn(*mut Status, T) -> c_int;
type Destructor = unsafe extern "C" fn(*mut Status) -> c_int;

/// Declares [`OpenMpi`], with a field for each function.
macro_rules! functions {
    ($($field:ident = $symbol:literal ($($type:ty),*);)*) => {
        pub struct OpenMpi {
            packed: Handle,
            null_datatype: Handle,
            pub null_request: Handle,
            $(pub $field: unsafe extern "C" fn($($type),*) -> c_int,)*
        }

        impl OpenMpi {
            /// `None` under another MPI.
            pub fn find() -> Option<Self> {
                Some(Self {
                    packed: predefined("ompi_mpi_packed")?,
                    null_datatype: predefined("ompi_mpi_datatype_null")?,
                    null_request: predefined("ompi_request_null")?,
                    // SAFETY: the field has the type that Open MPI's headers give the function.
                    $($field: unsafe { loader::function($symbol) },)*
                })
            }
        }
    };
}

functions! {
    mrecv = "PMPI_Mrecv"(*mut c_void, c_int, Handle, *mut Handle, *mut Status);
    size = "PMPI_Type_size_x"(Handle, *mut i64);
    extent = "PMPI_Type_get_extent_x"(Handle, *mut i64, *mut i64);
    envelope = "PMPI_Type_get_envelope"(Handle, *mut c_int, *mut c_int, *mut c_int, *mut c_int);
    indexed = "PMPI_Type_create_hindexed"(c_int, *const c_int, *const isize, Handle, *mut Handle);
    commit = "PMPI_Type_commit"(*mut Handle);
    free = "PMPI_Type_free"(*mut Handle);
    start_request = "PMPI_Grequest_start"
        (Callback<*mut Status>, Destructor, Callback<c_int>, *mut Status, *mut Handle);
    complete_request = "PMPI_Grequest_complete"(Handle);
    // Unlike MPI_Unpack it takes a part of an element, over 2 GiB, and no communicator.
    copy = "ompi_datatype_sndrcv"(*const c_void, isize, Handle, *mut c_void, isize, Handle);
}

impl OpenMpi {
    /// The bytes in one element. `None` if they surely lie in a row, or if it is no datatype.
    /// A derived type without gaps may still reorder them.
    ///
    /// # Safety
    /// `datatype` is one that the program may pass to MPI.
    pub unsafe fn size_if_scattered(&self, datatype: Handle) -> Option<usize> {
        if datatype == Handle(0) || datatype == self.null_datatype {
            return None;
        }
        let [mut size, mut lower_bound, mut extent] = [0; 3];
        let [mut integers, mut addresses, mut types, mut combiner] = [0; 4];
        // SAFETY: the caller's promise.
        unsafe {
            (self.size)(datatype, &mut size);
            (self.extent)(datatype, &mut lower_bound, &mut extent);
            (self.envelope)(
                datatype,
                &mut integers,
                &mut addresses,
                &mut types,
                &mut combiner,
            );
        }
        let size_if_scattered = (combiner != COMBINER_NAMED || size != extent).then_some(size);
        size_if_scattered?.try_into().ok()
    }

    /// Gives `call` a count and a datatype that make so many packed bytes, even beyond an int.
    pub fn with_packed(&self, bytes: usize, call: impl FnOnce(c_int, Handle) -> c_int) -> c_int {
        const BLOCK: usize = 1 << 30;
        if let Ok(count) = bytes.try_into() {
            return call(count, self.packed);
        }
        let blocks = (0..bytes).step_by(BLOCK);
        let (lengths, starts): (Vec<_>, Vec<_>) = blocks
            .map(|start| (BLOCK.min(bytes - start) as c_int, start as isize))
            .unzip();
        let (count, mut all) = (lengths.len() as c_int, self.null_datatype);
        // SAFETY: both arrays have `count` entries. If these fail, `call` is refused the datatype.
        unsafe {
            (self.indexed)(
                count,
                lengths.as_ptr(),
                starts.as_ptr(),
                self.packed,
                &mut all,
            );
            (self.commit)(&mut all);
            let outcome = call(1, all);
            (self.free)(&mut all);
            outcome
        }
    }
}

//! What the dynamic loader knows: which objects a process holds, and their symbols.
//! Nothing here loads anything new.

use std::ffi::{CStr, CString, c_int, c_void};
use std::ptr::NonNull;
use std::slice;

const DT_NULL: usize = 0;
const DT_STRTAB: usize = 5;
const DT_STRSZ: usize = 10;

/// The program, or a shared library in it.
pub struct Object<'a> {
    /// Empty for the program.
    path: &'a CStr,
    /// The dynamic string table.
    strings: &'a [u8],
}

impl Object<'_> {
    pub fn file_name(&self) -> &[u8] {
        let mut parts = self.path.to_bytes().rsplit(|&byte| byte == b'/');
        parts.next().unwrap_or_default()
    }

    /// The names that it defines or needs. The linker may keep one as the tail of another.
    pub fn names(&self) -> impl Iterator<Item = &[u8]> {
        self.strings.split(|&byte| byte == 0)
    }

    /// # Safety
    /// `info` is the loader's, and the object stays loaded.
    unsafe fn new(info: &libc::dl_phdr_info) -> Object<'_> {
        let base = info.dlpi_addr as usize;
        let (mut table, mut size) = (0, 0);
        // SAFETY: the headers and the dynamic section, pairs of words up to DT_NULL, are mapped.
        unsafe {
            let headers = slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
            if let Some(dynamic) = headers.iter().find(|it| it.p_type == libc::PT_DYNAMIC) {
                let mut entry = base.wrapping_add(dynamic.p_vaddr as usize) as *const [usize; 2];
                loop {
                    match *entry {
                        [DT_NULL, _] => break,
                        // The loader relocates the entry only where the section is writable.
                        [DT_STRTAB, at] => table = if at < base { base + at } else { at },
                        [DT_STRSZ, bytes] => size = bytes,
                        _ => {}
                    }
                    entry = entry.add(1);
                }
            }
            Object {
                path: CStr::from_ptr(info.dlpi_name),
                strings: match table {
                    0 => &[],
                    _ => slice::from_raw_parts(table as *const u8, size),
                },
            }
        }
    }
}

/// Shows `visit` every object but this library, under the loader's lock.
pub fn for_each_object(mut visit: &mut dyn FnMut(&Object)) {
    unsafe extern "C" fn each(
        info: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: `info` is valid for this call, and `visit` is what was passed below.
        let (object, visit) = unsafe {
            let visit = &mut *visit.cast::<&mut dyn FnMut(&Object)>();
            (Object::new(&*info), visit)
        };
        if object.file_name() != b"libplait_mpi.so" {
            visit(&object);
        }
        0
    }
    // SAFETY: `visit` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visit).cast()) };
}

/// The symbol as each object that passes `is_wanted` sees it. That also reaches a library which was
/// opened with RTLD_LOCAL, as Python opens an MPI and libfabric a provider.
pub fn symbols_in(
    is_wanted: impl Fn(&Object) -> bool,
    name: &CStr,
) -> impl Iterator<Item = NonNull<c_void>> {
    let mut paths = Vec::new();
    for_each_object(&mut |object| {
        if !object.path.is_empty() && is_wanted(object) {
            paths.push(object.path.to_owned());
        }
    });
    // SAFETY: both strings are terminated, and a handle is closed once.
    paths.into_iter().filter_map(move |path| unsafe {
        let handle = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = symbol(NonNull::new(handle)?.as_ptr(), name);
        libc::dlclose(handle);
        symbol
    })
}

/// # Safety
/// `scope` is an open handle, or one of the loader's constants.
unsafe fn symbol(scope: *mut c_void, name: &CStr) -> Option<NonNull<c_void>> {
    // SAFETY: the caller's promise.
    unsafe {
        let address = libc::dlsym(scope, name.as_ptr());
        // The program must not take the error for one of its own.
        libc::dlerror();
        NonNull::new(address)
    }
}

fn find(scope: *mut c_void, name: &str) -> Option<NonNull<c_void>> {
    let name = CString::new(name).ok()?;
    // SAFETY: the scope is one of the loader's two constants.
    let global = unsafe { symbol(scope, &name) };
    global.or_else(|| symbols_in(|_| true, &name).next())
}

/// A variable of the MPI. The program may hold the copy that counts.
pub fn variable(name: &str) -> Option<NonNull<c_void>> {
    find(libc::RTLD_DEFAULT, name)
}

/// A function of the MPI, and not this library's of the same name.
///
/// # Safety
/// `F` is a pointer to a function of that one's type.
pub unsafe fn function<F>(name: &str) -> F {
    let Some(address) = find(libc::RTLD_NEXT, name) else {
        crate::fail(format_args!(
            "no library in this process has {name}; try plait run --no-preload"
        ))
    };
    // SAFETY: the caller's promise.
    unsafe { std::mem::transmute_copy(&address) }
}

//! What all owners share: a pointer that is closed on drop, before the objects that it needs,
//! and the call through a table of operations that libfabric's inline functions make.

use std::any::Any;
use std::cell::RefCell;
use std::ptr::{self, NonNull};
use std::rc::Rc;

use crate::{Error, sys};

/// Calls `$object->$table->$operation(...)` and gives `Result<usize, Error>`. Needs `unsafe`:
/// the object must be open and the arguments as the operation's manual page demands.
#[macro_export]
macro_rules! call {
    ($object:expr, $table:ident . $operation:ident ( $($argument:expr),* $(,)? )) => {
        match (*$object).$table.as_ref().and_then(|table| table.$operation) {
            Some(operation) => $crate::Error::check(operation($($argument),*) as isize),
            None => Err($crate::Error::NOT_IMPLEMENTED),
        }
    };
}

pub(crate) type Parent = Rc<dyn Any>;

/// An open libfabric object. `T` is a `fid_*` struct, and so begins with a `fid`.
pub(crate) struct Handle<T> {
    object: NonNull<T>,
    parents: RefCell<Vec<Parent>>,
}

impl<T> Handle<T> {
    /// Takes over the object that `open` stores through its argument.
    pub(crate) fn open(
        parent: Option<Parent>,
        open: impl FnOnce(*mut *mut T) -> Result<usize, Error>,
    ) -> Result<Rc<Self>, Error> {
        let mut object = ptr::null_mut();
        open(&raw mut object)?;
        Ok(Rc::new(Self {
            object: NonNull::new(object).ok_or(Error(sys::FI_EOTHER))?,
            parents: RefCell::new(parent.into_iter().collect()),
        }))
    }

    #[inline]
    pub(crate) fn raw(&self) -> *mut T {
        self.object.as_ptr()
    }

    #[inline]
    pub(crate) fn fid(&self) -> *mut sys::fid {
        self.raw().cast()
    }

    /// Binds `other` to this object, which from now on keeps it alive.
    pub(crate) fn bind<U: 'static>(&self, other: &Rc<Handle<U>>, flags: u64) -> Result<(), Error> {
        // SAFETY: both objects are open.
        unsafe { call!(self.fid(), ops.bind(self.fid(), other.fid(), flags)) }?;
        self.parents.borrow_mut().push(other.clone());
        Ok(())
    }

    /// As dropping it, but with the outcome.
    pub(crate) fn close(mut self) -> Result<(), Error> {
        // SAFETY: the object is open, and is forgotten below.
        let closed = unsafe { call!(self.fid(), ops.close(self.fid())) };
        if closed.is_ok() {
            drop(std::mem::take(self.parents.get_mut()));
        }
        std::mem::forget(self);
        closed.map(drop)
    }

    pub(crate) fn enable(&self) -> Result<(), Error> {
        let fid = self.fid();
        // SAFETY: the object is open, and FI_ENABLE takes no argument.
        unsafe { call!(fid, ops.control(fid, sys::FI_ENABLE, ptr::null_mut())) }.map(drop)
    }
}

impl<T> Drop for Handle<T> {
    fn drop(&mut self) {
        // SAFETY: the object is open, and every child that kept it alive is closed.
        let closed = unsafe { call!(self.fid(), ops.close(self.fid())) };
        if closed.is_err() {
            // An object that refuses to close still points into its parents.
            std::mem::forget(std::mem::take(&mut self.parents));
        }
    }
}

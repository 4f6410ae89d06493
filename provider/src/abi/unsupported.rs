//! libfabric's inline functions call through the tables without a check, so what plait does not
//! offer still needs a function of the right type that says so.

use plait_ffi::sys;

pub trait Refusing: Sized {
    const REFUSAL: Self;
}

/// An entry that returns `-FI_ENOSYS`.
pub const fn none<F: Refusing>() -> Option<F> {
    Some(F::REFUSAL)
}

macro_rules! refusing {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R: From<i16>, $first, $($rest),*> Refusing for unsafe extern "C" fn($first, $($rest),*) -> R {
            const REFUSAL: Self = {
                extern "C" fn refuse<R: From<i16>, $first, $($rest),*>(_: $first, $(_: $rest),*) -> R {
                    R::from(-sys::FI_ENOSYS as i16)
                }
                refuse
            };
        }
        refusing!($($rest)*);
    };
}

refusing!(A B C D E F G H I J K L);

/// The operations that every object has. Each fills in those that it offers.
pub const FID: sys::fi_ops = sys::fi_ops {
    size: size_of::<sys::fi_ops>(),
    close: none(),
    bind: none(),
    control: none(),
    ops_open: none(),
    tostr: None,
    ops_set: none(),
};

pub static COLLECTIVE: sys::fi_ops_collective = sys::fi_ops_collective {
    size: size_of::<sys::fi_ops_collective>(),
    barrier: none(),
    broadcast: none(),
    alltoall: none(),
    allreduce: none(),
    allgather: none(),
    reduce_scatter: none(),
    reduce: none(),
    scatter: none(),
    gather: none(),
    msg: none(),
    barrier2: none(),
};

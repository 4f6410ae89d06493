//! The arithmetic of atomic operations, on one element's bytes. Types and operations are
//! numbered as libfabric numbers them.

use crate::limits::MAX_ATOMIC_BYTES;

/// The size of the largest element.
pub const MAX_ELEMENT: usize = 16;

macro_rules! numbered {
    ($name:ident: $($variant:ident)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum $name { $($variant),* }

        impl $name {
            pub fn from_number(number: u32) -> Option<Self> {
                [$(Self::$variant),*].get(number as usize).copied()
            }
        }
    };
}

numbered!(Datatype: I8 U8 I16 U16 I32 U32 I64 U64 F32 F64 ComplexF32 ComplexF64);
numbered!(Op: Min Max Sum Product LogicalOr LogicalAnd BitOr BitAnd LogicalXor BitXor Read Write
    SwapIfEqual SwapIfNotEqual SwapIfLessOrEqual SwapIfLess SwapIfGreaterOrEqual SwapIfGreater MaskedSwap);

impl Datatype {
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
            Self::ComplexF64 => 16,
        }
    }
}

impl Op {
    pub fn compares(self) -> bool {
        self as u8 >= Self::SwapIfEqual as u8
    }

    pub fn is_defined_for(self, datatype: Datatype) -> bool {
        let is_complex = matches!(datatype, Datatype::ComplexF32 | Datatype::ComplexF64);
        match self {
            Self::BitOr | Self::BitAnd | Self::BitXor | Self::MaskedSwap => {
                datatype as u8 <= Datatype::U64 as u8
            }
            Self::Min
            | Self::Max
            | Self::SwapIfLessOrEqual
            | Self::SwapIfLess
            | Self::SwapIfGreaterOrEqual
            | Self::SwapIfGreater => !is_complex,
            _ => true,
        }
    }
}

/// One call's worth of atomic operations, on consecutive elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Atomic {
    pub op: Op,
    pub datatype: Datatype,
    pub count: usize,
    pub fetches: bool,
}

impl Atomic {
    pub fn is_valid(&self) -> bool {
        self.op.is_defined_for(self.datatype)
            && self.count <= MAX_ATOMIC_BYTES / self.datatype.size()
    }

    /// The bytes that it touches at the target.
    pub fn span(&self) -> usize {
        self.count * self.datatype.size()
    }

    /// The bytes of operands and of values to compare with.
    pub fn payload_len(&self) -> usize {
        match self.op {
            Op::Read => 0,
            op if op.compares() => 2 * self.span(),
            _ => self.span(),
        }
    }

    /// Rewrites `element`, the one at `index`, given the call's whole payload.
    pub fn apply(&self, index: usize, payload: &[u8], element: &mut [u8]) {
        if self.op == Op::Read {
            return;
        }
        let size = self.datatype.size();
        let operand = &payload[index * size..][..size];
        let compare = if self.op.compares() {
            &payload[self.span() + index * size..][..size]
        } else {
            operand
        };
        let bits = |combine: fn(u8, u8, u8) -> u8, element: &mut [u8]| {
            (0..size).for_each(|at| element[at] = combine(element[at], operand[at], compare[at]));
        };
        let arithmetic = match (self.op, self.datatype) {
            (Op::BitOr, _) => return bits(|old, new, _| old | new, element),
            (Op::BitAnd, _) => return bits(|old, new, _| old & new, element),
            (Op::BitXor, _) => return bits(|old, new, _| old ^ new, element),
            (Op::MaskedSwap, _) => return bits(|old, new, mask| new & mask | old & !mask, element),
            (_, Datatype::I8) => compute::<i8>,
            (_, Datatype::U8) => compute::<u8>,
            (_, Datatype::I16) => compute::<i16>,
            (_, Datatype::U16) => compute::<u16>,
            (_, Datatype::I32) => compute::<i32>,
            (_, Datatype::U32) => compute::<u32>,
            (_, Datatype::I64) => compute::<i64>,
            (_, Datatype::U64) => compute::<u64>,
            (_, Datatype::F32) => compute::<f32>,
            (_, Datatype::F64) => compute::<f64>,
            (_, Datatype::ComplexF32) => compute::<[f32; 2]>,
            (_, Datatype::ComplexF64) => compute::<[f64; 2]>,
        };
        arithmetic(self.op, element, operand, compare);
    }
}

trait Number:
    Copy + PartialOrd + zerocopy::FromBytes + zerocopy::IntoBytes + zerocopy::Immutable
{
    fn sum(self, other: Self) -> Self;
    fn product(self, other: Self) -> Self;
    fn from_truth(truth: bool) -> Self;
}

macro_rules! numbers {
    ($($number:ty),*: |$a:ident, $b:ident| $sum:expr, $product:expr, |$truth:ident| $from_truth:expr) => {$(
        impl Number for $number {
            fn sum(self, $b: Self) -> Self { let $a = self; $sum }
            fn product(self, $b: Self) -> Self { let $a = self; $product }
            fn from_truth($truth: bool) -> Self { $from_truth }
        }
    )*};
}

numbers!(i8, u8, i16, u16, i32, u32, i64, u64: |a, b| a.wrapping_add(b), a.wrapping_mul(b), |truth| truth.into());
numbers!(f32, f64: |a, b| a + b, a * b, |truth| truth.into());
numbers!([f32; 2], [f64; 2]: |a, b| [a[0] + b[0], a[1] + b[1]],
    [a[0] * b[0] - a[1] * b[1], a[0] * b[1] + a[1] * b[0]], |truth| [truth.into(), 0.0]);

fn compute<N: Number>(op: Op, element: &mut [u8], operand: &[u8], compare: &[u8]) {
    let [old, new, compare] = [&*element, operand, compare]
        .map(|bytes| N::read_from_bytes(bytes).unwrap_or(N::new_zeroed()));
    let truth = |number: N| number != N::from_truth(false);
    let swap_if = |condition| if condition { new } else { old };
    let result = match op {
        Op::Min => swap_if(new < old),
        Op::Max => swap_if(new > old),
        Op::Sum => old.sum(new),
        Op::Product => old.product(new),
        Op::LogicalOr => N::from_truth(truth(old) || truth(new)),
        Op::LogicalAnd => N::from_truth(truth(old) && truth(new)),
        Op::LogicalXor => N::from_truth(truth(old) != truth(new)),
        Op::Write => new,
        Op::SwapIfEqual => swap_if(compare == old),
        Op::SwapIfNotEqual => swap_if(compare != old),
        Op::SwapIfLessOrEqual => swap_if(compare <= old),
        Op::SwapIfLess => swap_if(compare < old),
        Op::SwapIfGreaterOrEqual => swap_if(compare >= old),
        Op::SwapIfGreater => swap_if(compare > old),
        Op::Read | Op::BitOr | Op::BitAnd | Op::BitXor | Op::MaskedSwap => old,
    };
    element.copy_from_slice(result.as_bytes());
}

//! The arithmetic of atomic operations, against results worked out from fi_atomic(3).

use plait_engine::atomic::{Atomic, Datatype, Op};
use zerocopy::{Immutable, IntoBytes};

fn apply<N>(op: Op, datatype: Datatype, mut target: N, operand: N, compare: N) -> N
where
    N: IntoBytes + Immutable + zerocopy::FromBytes,
{
    let atomic = Atomic {
        op,
        datatype,
        count: 1,
        fetches: true,
    };
    assert!(atomic.is_valid() && atomic.span() == size_of::<N>());
    let payload = [operand.as_bytes(), compare.as_bytes()].concat();
    atomic.apply(0, &payload[..atomic.payload_len()], target.as_mut_bytes());
    target
}

/// Each operation, and what it makes of a target of 6, given 3 and a compare value of 5, 6 or 7.
const RESULTS: [(Op, [u8; 3]); 19] = [
    (Op::Min, [3; 3]),
    (Op::Max, [6; 3]),
    (Op::Sum, [9; 3]),
    (Op::Product, [18; 3]),
    (Op::LogicalOr, [1; 3]),
    (Op::LogicalAnd, [1; 3]),
    (Op::BitOr, [7; 3]),
    (Op::BitAnd, [2; 3]),
    (Op::LogicalXor, [0; 3]),
    (Op::BitXor, [5; 3]),
    (Op::Read, [6; 3]),
    (Op::Write, [3; 3]),
    (Op::SwapIfEqual, [6, 3, 6]),
    (Op::SwapIfNotEqual, [3, 6, 3]),
    (Op::SwapIfLessOrEqual, [3, 3, 6]),
    (Op::SwapIfLess, [3, 6, 6]),
    (Op::SwapIfGreaterOrEqual, [6, 3, 3]),
    (Op::SwapIfGreater, [6, 6, 3]),
    (Op::MaskedSwap, [3, 2, 3]),
];

/// Returns how many operations the type has.
fn check_all<N>(datatype: Datatype, from: impl Fn(u8) -> N) -> usize
where
    N: IntoBytes + Immutable + zerocopy::FromBytes + PartialEq + std::fmt::Debug,
{
    let defined = RESULTS.iter().filter(|row| row.0.is_defined_for(datatype));
    for &(op, results) in defined.clone() {
        let got = [5, 6, 7].map(|compare| apply(op, datatype, from(6), from(3), from(compare)));
        assert_eq!(got, results.map(&from), "{op:?} of {datatype:?}");
    }
    defined.count()
}

#[test]
fn every_operation_is_right_for_every_type_that_has_it() {
    let integers = [
        check_all(Datatype::I8, |number| number as i8),
        check_all(Datatype::U8, u8::from),
        check_all(Datatype::I16, i16::from),
        check_all(Datatype::U16, u16::from),
        check_all(Datatype::I32, i32::from),
        check_all(Datatype::U32, u32::from),
        check_all(Datatype::I64, i64::from),
        check_all(Datatype::U64, u64::from),
    ];
    let reals = [
        check_all(Datatype::F32, f32::from),
        check_all(Datatype::F64, f64::from),
    ];
    let complex = [
        check_all(Datatype::ComplexF32, |number| [f32::from(number), 0.0]),
        check_all(Datatype::ComplexF64, |number| [f64::from(number), 0.0]),
    ];
    assert_eq!((integers, reals, complex), ([19; 8], [15; 2], [9; 2]));
}

#[test]
fn operations_have_libfabrics_numbers() {
    for (number, (op, _)) in RESULTS.into_iter().enumerate() {
        assert_eq!(Op::from_number(number as u32), Some(op));
    }
    assert_eq!(
        (Op::from_number(19), Datatype::from_number(12)),
        (None, None)
    );
}

#[test]
fn integers_wrap_and_keep_their_sign() {
    assert_eq!(apply(Op::Sum, Datatype::I8, i8::MAX, 1, 0), i8::MIN);
    assert_eq!(apply(Op::Product, Datatype::U64, 1u64 << 63, 2, 0), 0);
    assert_eq!(apply(Op::Min, Datatype::I32, 1i32, -1, 0), -1);
    assert_eq!(apply(Op::Min, Datatype::U32, 1u32, u32::MAX, 0), 1);
}

#[test]
fn truth_is_any_value_but_zero() {
    assert_eq!(apply(Op::LogicalAnd, Datatype::U16, 0x100u16, 1, 0), 1);
    assert_eq!(apply(Op::LogicalAnd, Datatype::U16, 0u16, 9, 0), 0);
    assert_eq!(apply(Op::LogicalXor, Datatype::U16, 0u16, 9, 0), 1);
    assert_eq!(apply(Op::LogicalOr, Datatype::F64, -0.0f64, 0.0, 0.0), 0.0);
}

#[test]
fn floats_compare_by_value_and_complex_numbers_multiply() {
    assert_eq!(
        apply(Op::SwapIfEqual, Datatype::F32, -0.0f32, 5.0, 0.0),
        5.0
    );
    assert!(apply(Op::SwapIfEqual, Datatype::F32, f32::NAN, 5.0, f32::NAN).is_nan());
    let product = apply(
        Op::Product,
        Datatype::ComplexF64,
        [1.0f64, 2.0],
        [3.0, 4.0],
        [0.0; 2],
    );
    assert_eq!(product, [-5.0, 10.0]);
}

#[test]
fn each_element_has_its_own_operand_and_compare_value() {
    let atomic = Atomic {
        op: Op::SwapIfEqual,
        datatype: Datatype::U16,
        count: 3,
        fetches: true,
    };
    let (mut target, payload) = ([1u16, 2, 3], [10u16, 20, 30, 1, 9, 3]);
    for (index, element) in target.iter_mut().enumerate() {
        atomic.apply(index, payload.as_bytes(), element.as_mut_bytes());
    }
    assert_eq!(target, [10, 2, 30]);
    assert!(
        Atomic {
            count: 2048,
            ..atomic
        }
        .is_valid()
    );
    assert!(
        !Atomic {
            count: 2049,
            ..atomic
        }
        .is_valid()
    );
}

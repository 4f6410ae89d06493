//! The ring in its real memory.

use std::time::{Duration, Instant};

use nix::sys::stat::fstat;

use super::*;

fn ring() -> (Writer, Reader) {
    let (writer, file) = Writer::create(SMALLEST, 1).unwrap();
    (writer, Reader::open(&file).unwrap())
}

#[test]
fn records_come_out_as_they_went_in_though_their_bytes_look_like_heads() {
    let (mut writer, mut reader) = ring();
    // Every word is a valid head for the next lap.
    let record = |number: usize, lap: u32| -> Vec<u8> {
        let word = (u64::from(lap + 1) << 32 | 8).to_ne_bytes();
        word.into_iter()
            .cycle()
            .take(number * 7919 % MAX_RECORD)
            .collect()
    };
    let mut pending = std::collections::VecDeque::new();
    for number in 0..2000 {
        let bytes = record(number, writer.memory.lap(writer.position));
        while !writer.write_bytes(&bytes, &[]) || {
            pending.push_back(bytes.clone());
            false
        } {
            for expected in pending.drain(..) {
                assert_eq!(reader.peek().ok().flatten(), Some(&expected[..]));
                reader.consume(expected.len());
            }
            assert!(matches!(reader.peek(), Ok(None)));
        }
    }
    assert!(writer.position > 100 * SMALLEST as u64);
}

#[test]
fn a_length_that_leaves_the_ring_is_refused() {
    let (mut writer, mut reader) = ring();
    writer.publish(SMALLEST as u32, LINE as u64);
    assert!(reader.peek().is_err());
}

#[test]
fn only_its_owner_may_open_a_ring() {
    let (_, file) = Writer::create(SMALLEST, 1).unwrap();
    assert_eq!(fstat(&file).unwrap().st_mode & 0o777, 0o600);
}

#[test]
fn a_reader_on_another_thread_gets_every_record_whole_and_in_order() {
    const RECORDS: usize = 100_000;
    let fills: Vec<_> = (0..7).map(|byte| vec![byte; MAX_RECORD]).collect();
    let body = |number: usize| {
        let most = if number.is_multiple_of(16) {
            MAX_RECORD - WORD
        } else {
            3 * LINE
        };
        &fills[number % fills.len()][..number * 7919 % most]
    };
    let deadline = Instant::now() + Duration::from_secs(30);
    let wait = || {
        assert!(Instant::now() < deadline, "the ring is stuck");
        std::thread::yield_now();
    };
    let (mut writer, mut reader) = ring();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in 0..RECORDS {
                while !writer.write_bytes(&number.to_ne_bytes(), body(number)) {
                    wait();
                }
            }
        });
        for number in 0..RECORDS {
            while matches!(reader.peek(), Ok(None)) {
                wait();
            }
            let record = reader.peek().ok().flatten().expect("a sound record");
            let (head, rest) = record.split_at(size_of::<usize>());
            assert!(
                head == number.to_ne_bytes() && rest == body(number),
                "record {number}"
            );
            let len = record.len();
            reader.consume(len);
        }
    });
}

#[test]
fn records_for_which_there_was_room_are_all_taken_wherever_they_wrap() {
    let (mut writer, mut reader) = ring();
    let (bytes, mut refusals) = (vec![1; MAX_RECORD], 0);
    for number in 0..3000 {
        let (records, len) = (1 + number % 3, number * 7919 % MAX_RECORD);
        if writer.has_room(records, records * len) {
            assert!((0..records).all(|_| writer.write_bytes(&bytes[..len], &[])));
            continue;
        }
        refusals += 1;
        while let Some(len) = reader.peek().ok().flatten().map(<[u8]>::len) {
            reader.consume(len);
        }
    }
    assert!(refusals > 100 && writer.position > 100 * SMALLEST as u64);
}

//! The ring's own writer and reader under loom, which tries their interleavings and the stale
//! values that the memory model allows. Only the memory is a stand-in.

use std::cell::RefCell;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::AtomicU64;

use super::*;

/// So few that a handful of records goes round.
const LINES: usize = 4;
/// Unless `LOOM_MAX_PREEMPTIONS` says otherwise. With no bound, the search takes a minute.
const PREEMPTIONS: usize = 3;

struct Line {
    first_word: AtomicU64,
    /// Lets loom see each plain access to the line, and fail on a race.
    accesses: UnsafeCell<()>,
    bytes: RefCell<[u8; LINE]>,
}

/// loom's threads take turns on one real thread, so they may share an `Rc`.
#[derive(Clone)]
struct Model {
    controls: Rc<[AtomicU64]>,
    lines: Rc<[Line]>,
}

impl Model {
    fn new() -> Self {
        let line = |_| Line {
            first_word: AtomicU64::new(0),
            accesses: UnsafeCell::new(()),
            bytes: RefCell::new([0; LINE]),
        };
        let controls = 0..=Control::CookieAddress as usize / WORD;
        Self {
            controls: controls.map(|_| AtomicU64::new(0)).collect(),
            lines: (0..LINES).map(line).collect(),
        }
    }

    fn lines(&self, position: u64, len: usize) -> &[Line] {
        &self.lines[self.offset(position) / LINE..][..span(len) as usize / LINE]
    }
}

impl Memory for Model {
    type Word = AtomicU64;
    type Record<'a> = Vec<u8>;
    const REPORT_STEP: u64 = LINE as u64;

    fn size(&self) -> usize {
        LINES * LINE
    }

    fn control(&self, word: Control) -> &AtomicU64 {
        &self.controls[word as usize / WORD]
    }

    fn head(&self, position: u64) -> &AtomicU64 {
        &self.lines(position, 0)[0].first_word
    }

    unsafe fn fill(&self, position: u64, head: &[u8], bytes: &[u8], _: &Buffer) {
        let len = head.len() + bytes.len();
        let mut image = [&[0; WORD], head, bytes].concat();
        image.resize(span(len) as usize, 0);
        let parts = self.lines(position, len).iter().zip(image.chunks(LINE));
        for (index, (line, part)) in parts.enumerate() {
            line.accesses
                .with_mut(|_| line.bytes.borrow_mut().copy_from_slice(part));
            if index > 0 {
                let word = u64::from_ne_bytes(*part.first_chunk().unwrap());
                line.first_word.store(word, Ordering::Relaxed);
            }
        }
    }

    unsafe fn record(&self, position: u64, len: usize) -> Vec<u8> {
        let lines = self.lines(position, len).iter();
        let image = lines.flat_map(|line| line.accesses.with(|_| *line.bytes.borrow()));
        image.skip(WORD).take(len).collect()
    }
}

impl Word for AtomicU64 {
    fn load(&self, order: Ordering) -> u64 {
        self.load(order)
    }

    fn store(&self, value: u64, order: Ordering) {
        self.store(value, order);
    }

    fn swap(&self, value: u64, order: Ordering) -> u64 {
        self.swap(value, order)
    }
}

/// It fills that many lines, and each of its words would pass for a head in the second lap.
fn record(number: usize, lines: usize) -> Vec<u8> {
    let word = (1_u64 << 31 | 1) << 32 | number as u64;
    word.to_ne_bytes().repeat(lines * LINE / WORD - 1)
}

/// Writes from record `next` on until the ring is full. Gives the next one then.
fn write_some(writer: &mut Writer<Model>, sizes: &[usize], mut next: usize) -> usize {
    while next < sizes.len() && writer.write_bytes(&record(next, sizes[next]), &[]) {
        next += 1;
    }
    next
}

/// Reads from record `next` on until the ring is empty. Gives the next one then.
fn read_some(reader: &mut Reader<Model>, sizes: &[usize], mut next: usize) -> usize {
    while let Some(found) = reader.peek().ok().expect("no length is garbled") {
        assert_eq!(
            Some(found.clone()),
            sizes.get(next).map(|&lines| record(next, lines))
        );
        reader.consume(found.len());
        next += 1;
    }
    next
}

/// Neither end spins, which keeps the search finite. What is left after the race goes in turns.
fn race(sizes: &'static [usize]) {
    let mut checker = loom::model::Builder::new();
    checker.preemption_bound.get_or_insert(PREEMPTIONS);
    checker.check(move || {
        let memory = Model::new();
        let (mut writer, mut reader) = (Writer::new(memory.clone()), Reader::new(memory));
        let thread = loom::thread::spawn(move || {
            let read = read_some(&mut reader, sizes, 0);
            (reader, read)
        });
        let mut written = write_some(&mut writer, sizes, 0);
        let (mut reader, mut read) = thread.join().unwrap();
        for _ in sizes {
            written = write_some(&mut writer, sizes, written);
            read = read_some(&mut reader, sizes, read);
        }
        assert_eq!(read, sizes.len());
    });
}

#[test]
fn a_record_is_read_after_it_is_written_and_before_it_is_overwritten() {
    race(&[1, 1, 1, 1, 1]);
}

#[test]
fn a_record_that_does_not_fit_the_end_is_found_at_the_start() {
    race(&[2, 1, 2]);
}

#[test]
fn old_payload_is_never_taken_for_a_head() {
    race(&[2, 1, 1, 1]);
}

#[test]
fn a_reader_that_announces_its_sleep_is_woken_once() {
    loom::model(|| {
        let memory = Model::new();
        let (writer, reader) = (Writer::new(memory.clone()), Reader::new(memory));
        let thread = loom::thread::spawn(move || reader.announce_sleep());
        let at_once = writer.must_wake_reader();
        assert!(thread.join().unwrap());
        assert_ne!(writer.must_wake_reader(), at_once);
    });
}

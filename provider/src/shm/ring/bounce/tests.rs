use std::os::fd::OwnedFd;

use nix::sys::stat::fstat;
use plait_engine::SECONDS;

use super::*;
use crate::shm::ring::SMALLEST;

const ENDLESS: Patience = Patience {
    first: 30 * SECONDS,
    later: 30 * SECONDS,
};
const NONE: Patience = Patience { first: 0, later: 0 };

struct Receiver(Writer);
struct Sender(Reader);

fn ends() -> (Receiver, Sender, OwnedFd) {
    let (writer, file) = Writer::create(SMALLEST, 1).unwrap();
    (Receiver(writer), Sender(Reader::open(&file).unwrap()), file)
}

fn message(number: u64, len: usize) -> Vec<u8> {
    let word = |index: u64| (index * 0x9e37_79b9 + number).to_le_bytes();
    (0..).flat_map(word).take(len).collect()
}

impl Receiver {
    /// What has come, of which nothing lies behind the count.
    fn pull(&mut self, op: u64, len: usize, patience: Patience) -> Vec<u8> {
        let mut room = vec![0; len + 1];
        assert!(self.0.ask(Part { op, offset: 5, len }));
        let address = memory::address_of(room.as_mut_ptr());
        // SAFETY: the extent lies in `room`.
        let taken = unsafe { self.0.take(Extent { address, len }, None, patience) };
        assert!(room.split_off(taken).iter().all(|&byte| byte == 0));
        room
    }
}

impl Sender {
    fn request(&mut self) -> Request {
        let until = clock::now() + ENDLESS.first;
        while !self.0.has_record() {
            assert!(clock::now() < until, "nobody asks");
            std::thread::yield_now();
        }
        let record = self.0.peek().ok().flatten().unwrap();
        let (request, len) = (Request::decode(record).unwrap(), record.len());
        self.0.consume(len);
        request
    }

    fn stage(&mut self, request: &mut Request, bytes: &[u8]) -> Staging {
        let from = Buffer::single(memory::address_of(bytes.as_ptr()), bytes.len());
        // SAFETY: the buffer is `bytes`.
        unsafe { self.0.stage(request, &from) }
    }

    fn serve(&mut self, mut request: Request, bytes: &[u8]) {
        while self.stage(&mut request, bytes) != Staging::Over {
            std::thread::yield_now();
        }
    }
}

#[test]
fn messages_shorter_and_longer_than_the_buffer_come_whole() {
    let (mut receiver, mut sender, _) = ends();
    let lengths = [1, SHORTEST_PIECE + 1, SIZE, SIZE + 1, 3 * SIZE + 77, 50_001];
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for _ in lengths {
                let request = sender.request();
                assert_eq!(request.offset, 5);
                let bytes = message(request.op, request.len);
                sender.serve(request, &bytes);
            }
        });
        for (op, len) in (0..).zip(lengths) {
            assert!(receiver.pull(op, len, ENDLESS) == message(op, len), "{len}");
        }
    });
}

#[test]
fn a_sender_does_no_work_for_a_request_that_was_given_up() {
    let (mut receiver, mut sender, _) = ends();
    assert!(receiver.pull(1, SIZE, NONE).is_empty());
    let mut request = sender.request();
    assert_eq!(sender.stage(&mut request, &message(1, SIZE)), Staging::Over);
    assert_eq!(request.staged, 0);
}

#[test]
fn a_piece_that_is_published_late_is_not_taken_for_the_next_message() {
    let (mut receiver, mut sender, _) = ends();
    assert!(receiver.pull(1, SIZE, NONE).is_empty());
    // As a sender that was stopped in the middle of its last piece.
    let late = sender.request();
    let staged = sender.0.memory.control(Control::Staged);
    staged.store(late.start + late.len as u64, Release);
    assert!(receiver.pull(2, SIZE, NONE).is_empty());
}

#[test]
fn a_sender_stops_at_a_full_buffer_and_a_receiver_keeps_what_came_before_a_silence() {
    let (mut receiver, mut sender, _) = ends();
    let bytes = message(1, 2 * SIZE);
    let mut request = Request {
        op: 1,
        offset: 5,
        len: bytes.len(),
        start: 0,
        taken: 0,
        staged: 0,
    };
    assert_eq!(sender.stage(&mut request, &bytes), Staging::Filled);
    assert_eq!(sender.stage(&mut request, &bytes), Staging::StillFull);
    assert!(receiver.pull(1, bytes.len(), NONE) == bytes[..SIZE]);
    assert_eq!(sender.stage(&mut request, &bytes), Staging::Over);
    assert_eq!(request.staged, SIZE);
}

#[test]
fn a_buffer_has_memory_only_from_its_use_to_its_release() {
    let (mut receiver, mut sender, file) = ends();
    let held = || fstat(&file).unwrap().st_blocks as usize * 512;
    assert!(held() < SIZE / 2);
    for op in 0..2 {
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let request = sender.request();
                sender.serve(request, &message(op, SIZE));
            });
            assert!(receiver.pull(op, SIZE, ENDLESS) == message(op, SIZE));
        });
        assert!(held() >= SIZE);
        receiver.0.release_bounce_buffer();
        assert!(held() <= SIZE / 2);
    }
}

#[test]
fn only_a_whole_request_is_one() {
    let request = [MARK, 1, 2, 3, 4, 4].map(u64::to_le_bytes).concat();
    assert_eq!(Request::decode(&request).map(|it| it.len), Some(3));
    assert_eq!(Request::decode(&request[..40]), None);
    assert_eq!(Request::decode(&[0; 48]), None);
}

#[test]
fn messages_that_are_asked_for_ahead_come_whole_wherever_they_lie_in_the_buffer() {
    let (mut receiver, mut sender, _) = ends();
    let part = |op| Part {
        op,
        offset: 0,
        len: 1 + op as usize * 104_729 % (2 * SIZE),
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let messages = Vec::from_iter((0..60).map(|op| message(op, part(op).len)));
            for bytes in &messages {
                let request = sender.request();
                sender.serve(request, bytes);
            }
        });
        assert!(receiver.0.ask(part(0)));
        let rooms = Vec::from_iter((0..60).map(|op| {
            assert!(receiver.0.has_asked(part(op)));
            // The sender gets as far ahead as it may.
            std::thread::sleep(std::time::Duration::from_micros(200));
            let mut room = vec![0; part(op).len];
            let (address, len) = (memory::address_of(room.as_mut_ptr()), room.len());
            // SAFETY: the extent is `room`.
            let taken =
                unsafe { (receiver.0).take(Extent { address, len }, Some(part(op + 1)), ENDLESS) };
            assert_eq!(taken, len);
            room
        }));
        for (op, room) in (0..).zip(rooms) {
            assert!(room == message(op, part(op).len), "{op}");
        }
    });
}

#[test]
fn what_was_staged_ahead_is_not_taken_once_the_buffer_is_released_or_another_part_is_wanted() {
    let (mut receiver, mut sender, _) = ends();
    let first = Part {
        op: 1,
        offset: 5,
        len: SIZE,
    };
    assert!(receiver.0.ask(first));
    let request = sender.request();
    sender.serve(request, &message(1, SIZE));
    receiver.0.release_bounce_buffer();
    assert!(!receiver.0.has_asked(first));
    assert!(receiver.pull(2, SIZE, NONE).is_empty());
}

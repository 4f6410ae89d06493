//! One buffer takes many messages, and goes back with the last completion that touches it.

use plait_engine::{Fault, Level, MILLIS, Operation, SECONDS};

use super::{KIB, by_rail_and_by_ring, connected};
use crate::world::{Setup, Task, Ticket, World};

fn send_untagged(world: &mut World, lens: &[usize]) {
    for &len in lens {
        let send = Task::Send {
            to: 1,
            tag: None,
            len,
            level: Level::Copied,
            is_injected: false,
        };
        world.post(0, send);
    }
}

/// The length of each completion, and whether it gives the buffer back.
fn outline(world: &World, buffer: Ticket) -> Vec<(usize, bool)> {
    let completions = world.completions(buffer).iter();
    completions.map(|got| (got.len, got.releases)).collect()
}

#[test]
fn messages_lie_back_to_back_until_too_little_is_left() {
    for setup in by_rail_and_by_ring() {
        let mut world = connected(setup);
        send_untagged(&mut world, &[100]);
        world.run_for(MILLIS);
        let buffer = world.post(
            1,
            Task::ReceiveMany {
                len: 1000,
                least: 200,
            },
        );
        send_untagged(&mut world, &[300, 450, 10]);
        world.finish(SECONDS);

        assert_eq!(
            outline(&world, buffer),
            [(100, false), (300, false), (450, true)]
        );
        let got = world.completions(buffer);
        assert_eq!(got[2].address - got[0].address, 400);
    }
}

#[test]
fn the_buffer_waits_for_a_large_message_that_a_later_small_one_has_passed() {
    let mut world = connected(Setup::default());
    let len = 500 * KIB + 8;
    let buffer = world.post(1, Task::ReceiveMany { len, least: 1 });
    send_untagged(&mut world, &[500 * KIB, 8]);
    world.finish(SECONDS);
    assert_eq!(outline(&world, buffer), [(8, false), (500 * KIB, true)]);
}

#[test]
fn a_message_that_does_not_fit_goes_to_the_next_buffer() {
    let mut world = connected(Setup::default());
    let [first, second] = [(); 2].map(|()| {
        world.post(
            1,
            Task::ReceiveMany {
                len: 1000,
                least: 1,
            },
        )
    });
    send_untagged(&mut world, &[600, 1500]);
    world.finish(SECONDS);

    assert_eq!(outline(&world, first), [(600, false), (0, true)]);
    assert_eq!(world.completions(first)[1].operation, Operation::Release);
    let truncated = Some(Fault::Truncated { overflow: 500 });
    assert_eq!(world.completions(second)[0].fault, truncated);
}

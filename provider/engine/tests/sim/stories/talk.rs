//! Small messages back and forth, which take the short ways in and out.

use plait_engine::{MICROS, MILLIS, RailClass, SECONDS};

use super::connected;
use crate::world::{Condition, Setup, World};

fn on_sockets_and_nics() -> [Setup; 2] {
    let nics = Setup {
        class: RailClass::Nic,
        speed: Some(25.0),
        ..Setup::default()
    };
    [Setup::default(), nics]
}

fn talk(world: &mut World, turns: usize) {
    for turn in 0..turns {
        world.transfer(turn % 2, 1 - turn % 2, 8);
        world.finish(SECONDS);
    }
}

#[test]
fn the_last_word_of_a_talk_is_acknowledged_with_no_probe_and_no_replay() {
    for setup in on_sockets_and_nics() {
        let mut world = connected(setup);
        talk(&mut world, 40);
        let probes = |world: &World| [0, 1].map(|node| world.stats(node).probes);
        let before = probes(&world);
        world.run_for(100 * MILLIS);
        assert_eq!(probes(&world), before);
        world.fall_asleep(60 * SECONDS);
        assert!(world.stats(0).rails.iter().all(|rail| rail.replays == 0));
    }
}

#[test]
fn an_answer_with_another_session_or_position_is_not_taken_for_the_expected_one() {
    const SESSION: usize = 18;
    const POSITION: usize = 26;
    for setup in on_sockets_and_nics() {
        for field in [SESSION, POSITION + 7] {
            let mut world = connected(setup.clone());
            talk(&mut world, 41);
            world.tap();
            world.transfer(1, 0, 8);
            world.run_for(3 * MICROS);
            let (node, rail, mut forged) = world.tap().pop().expect("the answer has left");
            forged[field] ^= 0x40;
            *forged.last_mut().unwrap() ^= 1;
            world.slip_in(node, rail, forged);
            world.finish(SECONDS);
            talk(&mut world, 4);
        }
    }
}

#[test]
fn a_talk_goes_on_whenever_its_rail_is_cut() {
    for setup in on_sockets_and_nics() {
        for moment in 0..60 {
            let mut world = connected(setup.clone());
            talk(&mut world, 20);
            let node = moment % 2;
            talk(&mut world, node);
            world.transfer(node, 1 - node, 8);
            world.run_for(moment as u64 * MICROS);
            let rail = (0..2).max_by_key(|&rail| world.stats(0).rails[rail].messages_sent);
            world.set_rail(rail.unwrap(), Condition::Drops);
            let began = world.time();
            talk(&mut world, 20);
            assert!(world.time() - began < 100 * MILLIS, "{moment}");
        }
    }
}

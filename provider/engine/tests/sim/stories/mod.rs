//! One promise in each test. The world checks bytes, order and buffers in all of them.

mod bad_bytes;
mod close;
mod deadline;
mod devices;
mod failover;
mod flow_control;
mod loss;
mod multi_receive;
mod nics;
mod on_node;
mod rdma;
mod scale;
mod standby;
mod talk;
mod visitors;

use plait_engine::SECONDS;

use crate::world::{Setup, World};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

/// A world in which node 0 has talked with each of the others, and all paths are up.
fn connected(setup: Setup) -> World {
    let mut world = World::new(setup.clone());
    for node in 1..setup.nodes {
        world.transfer(0, node, 8);
    }
    world.finish(SECONDS);
    world.run_for(SECONDS);
    world
}

/// Each node sends that much to each other, beginning with its neighbour.
fn all_to_all(world: &mut World, nodes: usize, len: usize) {
    for step in 1..nodes {
        for node in 0..nodes {
            world.transfer(node, (node + step) % nodes, len);
        }
    }
    world.finish(30 * SECONDS);
}

/// Two nodes, with two rails between them or on one machine.
fn by_rail_and_by_ring() -> [Setup; 2] {
    [1, 2].map(|per_machine| Setup {
        per_machine,
        ..Setup::default()
    })
}

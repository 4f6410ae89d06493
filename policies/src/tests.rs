use crate::*;

fn rails(mbit: &[f64]) -> Vec<RailState> {
    let rail = |&mbit: &f64| RailState {
        usable: true,
        near: true,
        has_room: true,
        bytes_per_ns: mbit / 8000.0,
        latency_ns: 10_000.0,
        piece_cost_ns: 30_000.0,
        ..RailState::default()
    };
    mbit.iter().map(rail).collect()
}

fn flow(source_on_node: u32, destination: u32, tag: u64) -> Flow {
    Flow {
        source: source_on_node,
        source_on_node,
        destination,
        tag,
        turn: 0,
    }
}

fn small_message_rail(policy: &str, flow: Flow, rails: &[RailState]) -> usize {
    (find(policy).unwrap().build)()
        .place(
            &flow,
            &Load {
                least: 32,
                ready: 32,
            },
            rails,
        )
        .rail
}

fn counts(policy: &str, flows: impl Iterator<Item = Flow>, rails: &[RailState]) -> Vec<usize> {
    let mut counts = vec![0; rails.len()];
    flows.for_each(|flow| counts[small_message_rail(policy, flow, rails)] += 1);
    counts
}

/// The bytes that each rail gets of one large message.
fn stripe(policy: &str, len: usize, mut rails: Vec<RailState>) -> Vec<usize> {
    let mut policy = (find(policy).unwrap().build)();
    let (mut flow, mut ready) = (flow(0, 1, 7), len);
    while ready > 0 {
        let piece = policy.place(&flow, &Load { least: 1, ready }, &rails);
        rails[piece.rail].in_flight += piece.len.min(ready);
        ready -= piece.len.min(ready);
        flow.turn += 1;
    }
    rails.iter().map(|rail| rail.in_flight).collect()
}

#[test]
fn adaptive_lets_unequal_rails_finish_together() {
    let speeds = [2000.0, 1000.0, 500.0, 100.0];
    for (bytes, speed) in stripe("adaptive", 4 << 20, rails(&speeds))
        .into_iter()
        .zip(speeds)
    {
        let fair = (4 << 20) as f64 * speed / 3600.0;
        assert!(
            (bytes as f64 - fair).abs() < 16384.0,
            "{bytes} against {fair}"
        );
    }
}

#[test]
fn adaptive_splits_a_mid_sized_message_where_a_piece_outlasts_its_cost() {
    let pieces = |mbit, piece_cost_ns, ready| {
        let mut rails = rails(&[mbit; 4]);
        rails
            .iter_mut()
            .for_each(|it| it.piece_cost_ns = piece_cost_ns);
        let load = Load { least: 1, ready };
        ready
            / (POLICIES[0].build)()
                .place(&flow(0, 1, 0), &load, &rails)
                .len
                .saturating_sub(1)
    };
    assert_eq!(pieces(1000.0, 30_000.0, 16 << 10), 4);
    assert_eq!(pieces(200_000.0, 30_000.0, 256 << 10), 1);
    assert_eq!(pieces(200_000.0, 400.0, 256 << 10), 4);
}

#[test]
fn adaptive_keeps_a_short_message_off_a_slow_rail() {
    assert_eq!(
        stripe("adaptive", 70_000, rails(&[100.0, 2000.0])),
        [0, 70_000]
    );
}

#[test]
fn adaptive_leaves_its_own_rail_for_a_clearly_quicker_one() {
    let mut rails = rails(&[1000.0, 1000.0]);
    let own = small_message_rail("adaptive", flow(0, 1, 0), &rails);
    rails[own].latency_ns = 12_000.0;
    assert_eq!(small_message_rail("adaptive", flow(0, 1, 0), &rails), own);
    rails[own].latency_ns = 50_000.0;
    assert_eq!(
        small_message_rail("adaptive", flow(0, 1, 0), &rails),
        1 - own
    );
}

#[test]
fn round_robin_stripes_evenly_whatever_the_speed() {
    assert_eq!(
        stripe(
            "round-robin",
            4 << 20,
            rails(&[2000.0, 1000.0, 500.0, 100.0])
        ),
        [1 << 20; 4]
    );
}

#[test]
fn sticky_and_hashed_keep_a_message_on_one_rail() {
    for policy in ["sticky", "hashed"] {
        assert!(
            stripe(policy, 4 << 20, rails(&[1000.0; 4])).contains(&(4 << 20)),
            "{policy}"
        );
    }
}

#[test]
fn every_policy_spreads_a_nodes_ranks_evenly() {
    for count in [2, 3, 4, 6, 8, 16] {
        let rails = rails(&vec![1000.0; count]);
        let ranks = 2 * count as u32;
        for policy in POLICIES.iter().map(|entry| entry.name) {
            let pairwise = (0..ranks).map(|rank| flow(rank, ranks + rank, 5));
            let to_one = (0..ranks).map(|rank| flow(rank, ranks, 5));
            assert_eq!(counts(policy, pairwise, &rails), vec![2; count], "{policy}");
            assert_eq!(counts(policy, to_one, &rails), vec![2; count], "{policy}");
        }
        let to_many = (0..ranks).map(|rank| flow(1, ranks + rank, 5));
        assert_eq!(counts("sticky", to_many, &rails), vec![2; count]);
    }
}

#[test]
fn hashed_spreads_tags_that_differ_in_any_bits() {
    for shift in [0, 20, 50] {
        let flows = (0..1000).map(|tag| flow(0, 1, tag << shift));
        let counts = counts("hashed", flows, &rails(&[1000.0; 4]));
        assert!(
            counts.iter().all(|count| (190..310).contains(count)),
            "{counts:?}"
        );
    }
}

#[test]
fn near_rails_are_preferred() {
    let mut rails = rails(&[1000.0; 4]);
    (rails[0].near, rails[1].near) = (false, false);
    for policy in ["sticky", "adaptive"] {
        let flows = (0..8).map(|rank| flow(rank, 8 + rank, 0));
        assert_eq!(counts(policy, flows, &rails), [0, 0, 4, 4], "{policy}");
    }
}

#[test]
fn no_policy_picks_a_rail_that_is_down() {
    let mut rails = rails(&[1000.0; 4]);
    rails[2].usable = false;
    for policy in POLICIES.iter().map(|entry| entry.name) {
        let flows = (0..64).map(|rank| flow(rank, rank * 3, rank.into()));
        assert_eq!(counts(policy, flows, &rails)[2], 0, "{policy}");
    }
}

#[test]
fn adaptive_keeps_small_messages_off_a_far_slower_rail_that_is_as_quick_when_idle() {
    let (rails, flows) = (rails(&[25.0, 2000.0]), (0..8).map(|rank| flow(rank, 1, 7)));
    assert_eq!(counts("adaptive", flows, &rails), [0, 8]);
}

#[test]
fn a_short_answer_follows_the_peer_unless_that_rail_is_far_or_has_a_backlog() {
    let chosen = |latency_ns, in_flight| {
        let mut rails = rails(&[1000.0, 40.0]);
        (rails[1].answers, rails[1].latency_ns, rails[1].in_flight) = (true, latency_ns, in_flight);
        small_message_rail("adaptive", flow(0, 1, 0), &rails)
    };
    assert_eq!(
        [chosen(40e3, 100), chosen(1e6, 0), chosen(10e3, 4096)],
        [1, 0, 0]
    );
}

#[test]
fn a_plan_has_the_pieces_that_asking_for_each_gives() {
    for (mbit, ready) in [
        ([2e5; 4], 256 << 10),
        ([2e5, 1e5, 1e5, 1e3], 1 << 20),
        ([2e5; 4], 9000),
    ] {
        let mut rails = rails(&mbit);
        rails.iter_mut().for_each(|rail| rail.piece_cost_ns = 400.0);
        let (mut pieces, mut planned) = (Vec::new(), [0; 4]);
        (adaptive::ENTRY.build)().plan(
            &flow(0, 1, 7),
            &Load { least: 1, ready },
            &rails,
            &mut pieces,
        );
        pieces.iter().for_each(|it| planned[it.rail] += it.len);
        let asked = stripe("adaptive", ready, rails);
        assert!(
            planned.iter().zip(&asked).all(|(a, b)| a.abs_diff(*b) <= 4),
            "{planned:?} {asked:?}"
        );
    }
}

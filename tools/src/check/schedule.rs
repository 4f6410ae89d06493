//! Who meets whom when: every pair of hosts once, and no host twice in a round.

/// The rounds of a round-robin tournament: one fewer than the hosts, or as many if they are odd.
pub fn rounds(hosts: usize) -> Vec<Vec<(usize, usize)>> {
    if hosts < 2 {
        return Vec::new();
    }
    // The last seat stays put while the others turn. With an odd count it is empty.
    let turning = hosts.next_multiple_of(2) - 1;
    (0..turning)
        .map(|round| {
            (1..=turning / 2)
                .map(|step| ((round + step) % turning, (round + turning - step) % turning))
                .chain((turning < hosts).then_some((round, turning)))
                .map(|(one, other)| (one.min(other), one.max(other)))
                .collect()
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn every_pair_meets_once_and_nobody_is_in_two_places() {
        for hosts in 2..=65 {
            let mut met = HashSet::new();
            for round in rounds(hosts) {
                let mut busy = HashSet::new();
                for (one, other) in round {
                    assert!(one < other && other < hosts);
                    assert!(busy.insert(one) && busy.insert(other) && met.insert((one, other)));
                }
            }
            assert_eq!(met.len(), hosts * (hosts - 1) / 2);
        }
    }

    #[test]
    fn sixty_four_hosts_take_sixty_three_rounds() {
        assert_eq!(rounds(64).len(), 63);
    }
}

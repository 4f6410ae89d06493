//! The number that stands for a rail's provider in an address. Only rails with equal numbers pair.

/// libfabric 1.18 renamed `net` to `tcp`, and the two agree on a protocol as they connect.
const KNOWN: [(&str, u8); 7] = [
    ("tcp", 0),
    ("net", 0),
    ("tcp;ofi_rxm", 2),
    ("net;ofi_rxm", 3),
    ("verbs;ofi_rxm", 4),
    ("cxi", 5),
    ("efa", 6),
];
/// Any other provider gets one of these, by a hash of its name.
const HASHED: std::ops::Range<u32> = 16..64;

/// `name` is as libfabric has it, layers and all.
pub fn provider_number(name: &str) -> u8 {
    if let Some(&(_, number)) = KNOWN.iter().find(|known| known.0 == name) {
        return number;
    }
    let hash = name.bytes().fold(0_u32, |hash, byte| {
        hash.wrapping_mul(31).wrapping_add(byte.into())
    });
    (HASHED.start + hash % (HASHED.end - HASHED.start)) as u8
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_numbers_are_those_of_the_protocol_page() {
        let page = include_str!("../../../../docs/wire-protocol.md");
        for (name, _) in KNOWN {
            let row = format!("| {} | `{name}` |", provider_number(name));
            assert!(page.contains(&row), "{row}");
        }
        let example = format!("`opx` has {}", provider_number("opx"));
        assert!(page.contains(&example), "{example}");
    }
}

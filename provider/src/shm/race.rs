//! Which way copies a peer's messages sooner. Two cores that share a cache pipeline twice as fast as
//! the kernel copies; two that do not are slower at it. So both ways are timed.

use plait_engine::Nanos;

/// The slower way still gets one message in so many, since ranks move and buffers change.
const RETRY_EVERY: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Pipelined,
    Alone,
}

#[derive(Clone, Copy, Default)]
struct Heat {
    /// For each way; 0 until it has been timed.
    ns_per_byte: [f32; 2],
    messages: u8,
}

/// Towards one peer. Each range of sizes meets another cache, and so has its own heat.
#[derive(Default)]
pub struct Race([Heat; 3]);

impl Race {
    pub fn choose(&mut self, message: usize) -> Way {
        let way = self.peek(message);
        let heat = self.heat(message);
        heat.messages = (heat.messages + 1) % RETRY_EVERY;
        way
    }

    /// What [`Self::choose`] would say.
    pub fn peek(&mut self, message: usize) -> Way {
        let heat = self.heat(message);
        let [pipelined, alone] = heat.ns_per_byte;
        match (pipelined <= alone) == (heat.messages + 1 < RETRY_EVERY) {
            true => Way::Pipelined,
            false => Way::Alone,
        }
    }

    /// So many bytes of a message took that long.
    pub fn time(&mut self, message: usize, way: Way, bytes: usize, took: Nanos) {
        let known = &mut self.heat(message).ns_per_byte[way as usize];
        let sample = took as f32 / bytes as f32;
        // Page faults and a lost core only ever add time.
        *known = match *known {
            0.0 => sample,
            known if sample < known => (known + sample) / 2.0,
            known => known + (sample - known).min(known) / 8.0,
        };
    }

    fn heat(&mut self, message: usize) -> &mut Heat {
        &mut self.0[usize::from(message >= 128 << 10) + usize::from(message >= 1 << 20)]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 320 messages are pipelined, at those times for a byte.
    fn pipelined(race: &mut Race, len: usize, ns_per_byte: [Nanos; 2]) -> usize {
        let ways = (0..320).map(|_| {
            let way = race.choose(len);
            race.time(len, way, len, len as Nanos * ns_per_byte[way as usize]);
            way
        });
        ways.filter(|&way| way == Way::Pipelined).count()
    }

    #[test]
    fn the_quicker_way_takes_nearly_all_and_a_change_is_noticed() {
        let mut race = Race::default();
        assert!(pipelined(&mut race, 1 << 20, [1, 2]) > 300);
        assert!(pipelined(&mut race, 1 << 20, [4, 2]) < 20);
        assert!(pipelined(&mut race, 64 << 10, [1, 2]) > 300);
        assert!(pipelined(&mut race, 1 << 20, [1, 2]) > 240);
    }

    #[test]
    fn one_interruption_changes_nothing() {
        let mut race = Race::default();
        pipelined(&mut race, 1 << 20, [1, 2]);
        race.time(1 << 20, Way::Pipelined, 1 << 20, 1 << 30);
        assert_eq!(race.choose(1 << 20), Way::Pipelined);
    }
}

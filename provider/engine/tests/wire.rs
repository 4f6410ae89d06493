//! What is encoded decodes to the same, and what is cut short is refused.

use fastrand::Rng;
use plait_engine::atomic::{Atomic, Datatype, Op};
use plait_engine::wire::frame::{Cts, End, Exposure, Frame, decode_extents, encode_extents};
use plait_engine::wire::hello::{Hello, RailEntry};
use plait_engine::wire::{MAGIC, Malformed, VERSION};
use plait_engine::{Address, Buffer, Envelope, Extent, Family, RailAddress, Target};

fn address(host: &str, contacts: Vec<RailAddress>) -> Address {
    Address {
        incarnation: 0xfedc_ba98_7654,
        network_stack: 0xab_cdef,
        shares_memory: true,
        has_rank: true,
        number: 0xff_fffe,
        host: host.into(),
        contacts,
    }
}

fn random_contact(rng: &mut Rng) -> RailAddress {
    let families = [
        (Family::Ipv4, 6),
        (Family::Ipv6, 18),
        (Family::Opaque, rng.usize(1..=40)),
    ];
    let (family, len) = families[rng.usize(..3)];
    let bytes = Vec::from_iter((0..len).map(|_| if rng.u8(..4) == 0 { rng.u8(..) } else { 7 }));
    RailAddress::new(rng.u8(..2), family, &bytes).unwrap()
}

fn frames(rng: &mut Rng) -> [Frame; 22] {
    let [op, tag, offset, len] = [(); 4].map(|()| rng.u64(..));
    let data = rng.bool().then(|| rng.u64(..));
    let envelope = Envelope {
        tagged: rng.bool(),
        tag,
        data,
    };
    let target = Target {
        key: rng.u64(..),
        address: rng.u64(..),
    };
    let atomic = Atomic {
        op: Op::from_number(rng.u32(..19)).unwrap(),
        datatype: Datatype::from_number(rng.u32(..12)).unwrap(),
        count: rng.usize(..),
        fetches: rng.bool(),
    };
    let [from, to] = [(); 2].map(|()| End::new(rng.u8(..), rng.u32(..)));
    let (bytes_per_ms, backlog) = (rng.u32(..), rng.u32(..));
    [
        Frame::Eager(envelope),
        Frame::Rts { envelope, op },
        Frame::Write { op, target, data },
        Frame::WriteRts { op, target, data },
        Frame::Read { op, target, len },
        Frame::Atomic {
            op,
            target,
            data,
            atomic,
        },
        Frame::FirstSegment { envelope, len },
        Frame::Segment { tag },
        Frame::Cts(Cts {
            op,
            offset,
            len,
            tag,
            from,
            to,
            bytes_per_ms,
            backlog,
        }),
        Frame::Fetch { op, offset, len },
        Frame::Piece,
        Frame::Fin {
            op,
            denied: rng.bool(),
        },
        Frame::ReadRts { op, source: tag },
        Frame::Lost { tag },
        Frame::GrantDeclined { tag },
        Frame::Expose {
            target,
            rail: rng.u8(..),
        },
        Frame::Exposed(Exposure {
            start: target,
            len,
            end: to,
            on_rail: Target {
                key: op,
                address: tag,
            },
        }),
        Frame::Conceal { key: tag },
        Frame::Spoiled { op },
        Frame::Unreadable,
        Frame::HeldUp,
        Frame::Moved { rail: rng.u8(..) },
    ]
}

#[test]
fn sixteen_subnets_with_one_port_fit_an_address() {
    let contact = |rail| RailAddress::from_socket(1, ([10, 0, rail, 5], 40_000).into());
    let sent = address("node-0123", (0..16).map(contact).collect());
    assert_eq!(Address::decode(&sent.encode()), Ok(sent));
}

#[test]
fn a_short_address_states_its_length_and_holds_thirteen_subnets() {
    let contact = |rail| RailAddress::from_socket(1, ([10, 0, rail, 5], 40_000).into());
    let sent = address("node-0123", (0..16).map(contact).collect());
    let (long, short) = (sent.encode(), sent.encode_short());
    assert_eq!(Address::stated_len(&long[..2]), Some(64));
    assert_eq!(Address::stated_len(&short[..2]), Some(56));
    let got = Address::decode(&short).unwrap();
    assert!(got.agrees_with(&sent));
    assert_eq!((got.contacts.len(), got.host), (13, sent.host));
}

#[test]
fn a_short_address_of_another_version_is_refused_for_that() {
    let mut bytes = address("a", Vec::new()).encode_short();
    bytes[1] += 1;
    assert_eq!(
        Address::decode(&bytes),
        Err(Malformed::Version(VERSION + 1))
    );
    assert_eq!(Address::stated_len(&bytes), Some(56));
}

#[test]
fn an_address_keeps_its_fields_and_the_start_of_what_does_not_fit() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..5000 {
        let contacts = (0..rng.usize(1..=32))
            .map(|_| random_contact(&mut rng))
            .collect();
        let mut sent = address(&"h".repeat(rng.usize(..80)), contacts);
        (sent.has_rank, sent.shares_memory) = (rng.bool(), rng.bool());
        let got = Address::decode(&sent.encode()).unwrap();

        assert_eq!(Address::incarnation_of(&sent.encode()), sent.incarnation);
        assert!(!got.contacts.is_empty());
        sent.contacts.truncate(got.contacts.len());
        if let Some(kept) = got
            .host
            .len()
            .checked_sub(1)
            .filter(|kept| kept + 1 < sent.host.len())
        {
            sent.host.replace_range(kept.., "~");
        } else {
            sent.host.truncate(got.host.len());
        }
        assert_eq!(got, sent);
    }
}

#[test]
fn a_bad_address_is_refused_with_its_reason() {
    let good = address("a", Vec::new()).encode();
    let with = |at: usize, byte| {
        let mut bytes = good;
        bytes[at] = byte;
        Address::decode(&bytes)
    };
    assert_eq!(with(0, !MAGIC), Err(Malformed::Foreign));
    assert_eq!(with(1, VERSION + 1), Err(Malformed::Version(VERSION + 1)));
    assert_eq!(with(2, 33), Err(Malformed::Invalid("too many contacts")));
    assert_eq!(with(2, 1), Err(Malformed::Invalid("a patch on no contact")));
    assert!((0..good.len()).all(|len| Address::decode(&good[..len]).is_err()));
}

#[test]
fn a_host_name_cannot_steer_a_terminal() {
    let got = Address::decode(&address("a\x1b[2J\n", Vec::new()).encode());
    assert_eq!(got.unwrap().host, "a?[2J?");
}

#[test]
fn a_hello_brings_all_rails_and_the_whole_host_name() {
    let mut rng = Rng::with_seed(2);
    let rail = |generation| RailEntry {
        generation,
        ..RailEntry::fresh(random_contact(&mut rng), generation % 2 == 0)
    };
    let sent = Hello {
        address: address(&"long-name.".repeat(20), Vec::new()),
        slot: 70_000,
        epoch: plait_engine::Epoch(7),
        peer_epoch: plait_engine::Epoch(u32::MAX),
        rank_on_node: 300,
        rails: (0..32).map(rail).collect(),
    };
    let bytes = sent.encode();
    assert_eq!(Hello::decode(&bytes), Ok(sent));
    assert!((0..bytes.len()).all(|len| Hello::decode(&bytes[..len]).is_err()));
}

#[test]
fn every_frame_survives_the_wire_and_none_survives_a_cut() {
    let mut rng = Rng::with_seed(3);
    for (index, frame) in (0..200).flat_map(|_| frames(&mut rng).into_iter().enumerate()) {
        let payload = vec![0x5a; index * 3];
        let bytes = [&frame.encode(payload.len())[..], &payload, b"next"].concat();
        let mut rest = &bytes[..];

        assert_eq!(Frame::decode(&mut rest), Ok((frame, &payload[..])));
        assert_eq!(rest, b"next");
        assert_eq!(Frame::is_control(bytes[0]), index >= 8);
        assert!((0..bytes.len() - 4).all(|len| Frame::decode(&mut &bytes[..len]).is_err()));
    }
}

#[test]
fn addresses_of_extents_are_shown_only_on_request() {
    let extents = |addresses: [u64; 2]| {
        Buffer::gather(addresses.map(|address| Extent { address, len: 9 })).unwrap()
    };
    let buffer = extents([0x1000, 0x9000]);
    assert_eq!(decode_extents(&encode_extents(&buffer, true)), Ok(buffer));
    assert_eq!(
        decode_extents(&encode_extents(&buffer, false)),
        Ok(extents([0, 0]))
    );
    assert!(decode_extents(&[0; 5 * 16]).is_err(), "too many");
    assert!(decode_extents(&[0xff; 16]).is_err(), "too long");
}

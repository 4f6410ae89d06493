//! Discovery and the owners of `plait-ffi`, against the real libfabric, on loopback alone.

use std::ptr;
use std::time::{Duration, Instant};

use plait_config::{Plan, SettingError, Settings, discover};
use plait_ffi::{Av, Completion, Cq, Endpoint, Error, Local, Mr, sockaddr, sys};

fn plan_with(rails: &str, key: Option<&[u8]>) -> Result<Plan, SettingError> {
    discover(&Settings::from_variables([("FI_PLAIT_RAILS", rails)])?, key)
}

fn labels(rails: &str) -> Vec<String> {
    let rails = plan_with(rails, None).unwrap().rails;
    rails.into_iter().map(|rail| rail.label).collect()
}

fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(20);
    loop {
        if let Some(outcome) = attempt() {
            return outcome;
        }
        assert!(Instant::now() < deadline, "nothing happened");
    }
}

#[test]
fn a_planned_rail_carries_a_message_and_reports_a_cancelled_receive() {
    for rails in ["tcp:lo", "tcp;ofi_rxm:lo"] {
        let rail = &plan_with(rails, Some(b"tcp has no keys")).unwrap().rails[0];
        let (_, domain) = rail.open().unwrap();
        let (av, cq) = (
            Av::open(&domain, 2).unwrap(),
            Cq::open_with_fd(&domain, 0).unwrap(),
        );
        let mut buffer = [0_u8; 5];
        let mut context = sys::fi_context2::default();
        let open = || Endpoint::open_enabled(&domain, &rail.info, &av, &cq).unwrap();
        let (sender, receiver) = (open(), open());
        let name = receiver.name().unwrap();
        assert!(sockaddr::decode(&name).unwrap().ip().is_loopback());
        let peer = av.insert(&name).unwrap();

        let (buf, len, context) = (buffer.as_mut_ptr(), buffer.len(), (&raw mut context).cast());
        // SAFETY: the buffer outlives the region.
        let region = unsafe { Mr::register(&domain, &receiver, buf, len, sys::FI_RECV) }.unwrap();
        let local = Local {
            buf,
            len,
            desc: region.desc(),
            context,
        };
        // SAFETY: the buffer and the context outlive the endpoint.
        let post = || unsafe { receiver.trecv(local, sys::FI_ADDR_UNSPEC, 7, 0) }.unwrap();
        let mut batch = [Completion::default(); 4];

        post();
        eventually(|| cq.read(&mut []).and(sender.tinject(b"hello", peer, 7)).ok());
        eventually(|| (cq.read(&mut batch) == Ok(1)).then_some(()));
        assert!(ptr::eq(batch[0].op_context, context));
        assert_eq!(&buffer, b"hello");

        post();
        receiver.cancel(context).unwrap();
        eventually(|| (cq.read(&mut batch) == Err(Error::AVAILABLE)).then_some(()));
        assert_eq!(cq.read_error().unwrap().error, Error(sys::FI_ECANCELED));
    }
}

#[test]
fn an_interface_named_twice_gives_two_rails_with_labels_of_their_own() {
    assert_eq!(
        labels("TCP:LO,lo+net:lo"),
        ["tcp:lo", "tcp:lo#2", "tcp:lo#3"]
    );
}

#[test]
fn shared_memory_is_used_only_when_the_list_has_it() {
    let alone = plan_with("shm", None).unwrap();
    assert!(alone.shm && alone.rails.is_empty());
    assert!(!plan_with("tcp:lo", None).unwrap().shm);
}

#[test]
fn thirty_two_rails_are_planned_and_one_more_is_refused() {
    let list = |count| format!("tcp:{}", vec!["lo"; count].join(","));
    assert_eq!(labels(&list(32)).len(), 32);
    let refusal = plan_with(&list(33), None).unwrap_err();
    assert_eq!(refusal.problem, "that makes 33 rails, and the limit is 32");
}

#[test]
fn a_missing_interface_or_provider_is_refused_with_those_that_exist() {
    let refusal = plan_with("tcp:lo,nosuch0", None).unwrap_err();
    assert!(
        refusal.problem.ends_with("has no tcp interface nosuch0"),
        "{refusal}"
    );
    assert!(
        refusal.choices.split(", ").any(|name| name == "lo"),
        "{refusal}"
    );

    let refusal = plan_with("shm+tpc:lo", None).unwrap_err();
    assert!(
        refusal.problem.starts_with("tpc offers no rail"),
        "{refusal}"
    );
    assert!(refusal.choices.contains("tcp, tcp;ofi_rxm"), "{refusal}");
}

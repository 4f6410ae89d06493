use plait_ffi::API_VERSION;
use plait_ffi::sys::*;

use super::*;

fn fit_to(version: u32, set: impl FnOnce(&mut Info)) -> Result<Info, String> {
    let mut hints = Info::new();
    set(&mut hints);
    fit(version, &hints)
}

#[test]
fn with_no_hints_everything_is_offered_and_that_offer_is_good_as_hints() {
    let all = offer(API_VERSION, None, None, 0, None).unwrap();
    assert_eq!((all.raw().caps, all.raw().mode), (caps::ALL & !FI_HMEM, 0));
    assert_eq!((all.tx().op_flags, all.domain().mr_mode), (0, 0));
    assert_eq!(check(&all), Ok(()));
    assert_eq!(fit(API_VERSION, &all).unwrap().raw().caps, all.raw().caps);
}

#[test]
fn hints_with_no_attributes_are_wildcards() {
    let bare = fi_info {
        caps: FI_TAGGED,
        ..Default::default()
    };
    // SAFETY: every pointer in it is null.
    let info = fit(API_VERSION, unsafe { InfoRef::new(&bare) }).unwrap();
    assert_eq!(info.tx().inject_size, limits::INJECT_SIZE);
}

#[test]
fn a_primary_capability_comes_only_when_asked_for() {
    let granted = |caps| {
        let info = fit_to(API_VERSION, |hints| hints.raw_mut().caps = caps).unwrap();
        [
            info.raw().caps & !caps::REACH,
            info.tx().caps,
            info.rx().caps,
        ]
    };
    let (send, receive) = (FI_TAGGED | FI_SEND, FI_TAGGED | FI_RECV);
    assert_eq!(granted(FI_TAGGED), [send | receive, send, receive]);
    assert_eq!(granted(send), [send, send, FI_TAGGED]);
    let read = FI_RMA | FI_READ;
    assert_eq!(granted(read), [read, read, FI_RMA]);
}

#[test]
fn what_the_application_chose_comes_back() {
    let info = fit_to(API_VERSION, |hints| {
        hints.tx_mut().op_flags = FI_DELIVERY_COMPLETE;
        hints.rx_mut().size = 100_000;
        hints.ep_mut().mem_tag_format = 0x30ff;
        hints.domain_mut().threading = FI_THREAD_DOMAIN;
        hints.domain_mut().av_type = FI_AV_MAP;
        hints.set_dest_addr(&[7; 64]);
        hints.set_domain_auth_key(b"job");
    })
    .unwrap();
    assert_eq!(info.tx().op_flags, FI_DELIVERY_COMPLETE);
    assert_eq!(info.rx().size, 100_000);
    assert_eq!(info.ep().mem_tag_format, 0x30ff);
    assert_eq!(info.domain().threading, FI_THREAD_DOMAIN);
    assert_eq!(info.domain().av_type, FI_AV_MAP);
    assert_eq!(info.dest_addr(), Some(&[7; 64][..]));
    assert_eq!(info.domain_auth_key(), Some(&b"job"[..]));
}

#[test]
fn a_hint_that_cannot_be_met_is_named() {
    let refused = |expected: &str, set: fn(&mut Info)| {
        let reason = fit_to(API_VERSION, set).unwrap_err();
        assert!(reason.starts_with(expected), "{reason}");
    };
    refused("caps: plait lacks FI_TRIGGER", |hints| {
        hints.raw_mut().caps = FI_MSG | FI_TRIGGER
    });
    refused("ep_attr->type", |hints| hints.ep_mut().type_ = FI_EP_MSG);
    refused("ep_attr->tx_ctx_cnt", |hints| {
        hints.ep_mut().tx_ctx_cnt = FI_SHARED_CONTEXT
    });
    refused("tx_attr->inject_size: 1025", |hints| {
        hints.tx_mut().inject_size = 1025
    });
    refused("tx_attr->op_flags", |hints| {
        hints.tx_mut().op_flags = FI_COMMIT_COMPLETE
    });
    refused("rx_attr->msg_order", |hints| {
        hints.rx_mut().msg_order = FI_ORDER_SAW
    });
    refused("domain_attr->name", |hints| hints.set_domain_name("eth0"));
    refused("domain_attr->threading", |hints| {
        hints.domain_mut().threading = 99
    });
    refused("addr_format", |hints| {
        hints.raw_mut().addr_format = FI_SOCKADDR_IN
    });
    refused("src_addr", |hints| hints.set_src_addr(&[7; 64]));
    refused("dest_addr", |hints| hints.set_dest_addr(&[7; 16]));
    refused("tx_attr->caps: FI_RMA is not in caps", |hints| {
        hints.raw_mut().caps = FI_MSG;
        hints.tx_mut().caps = FI_RMA;
    });
}

#[test]
fn registration_needs_nothing_and_honours_the_old_modes() {
    let old = version(1, 4);
    let every_bit = !(FI_MR_BASIC | FI_MR_SCALABLE);
    for (version, hint, caps, expected) in [
        (API_VERSION, 0, FI_RMA, Some(0)),
        (API_VERSION, every_bit, FI_MSG, Some(0)),
        (
            API_VERSION,
            every_bit,
            FI_ATOMIC,
            Some(FI_MR_PROV_KEY | FI_MR_ALLOCATED),
        ),
        (API_VERSION, FI_MR_ALLOCATED, FI_RMA, Some(0)),
        (API_VERSION, FI_MR_BASIC, FI_RMA, Some(FI_MR_BASIC)),
        (API_VERSION, FI_MR_SCALABLE, FI_RMA, Some(FI_MR_SCALABLE)),
        (old, FI_MR_UNSPEC, FI_RMA, Some(FI_MR_SCALABLE)),
        (old, FI_MR_BASIC, FI_RMA, Some(FI_MR_BASIC)),
        (old, FI_MR_PROV_KEY, FI_RMA, None),
    ] {
        assert_eq!(mr_mode(version, hint, caps).ok(), expected, "{hint:#x}");
    }
}

#[test]
fn only_a_list_that_includes_plait_asks_for_it() {
    assert!(
        ["plait", "tcp, PLAIT", "plait;^ofi_rxm"]
            .into_iter()
            .all(names_plait)
    );
    assert!(
        !["", "tcp", "plaited", "^plait", "^tcp,plait"]
            .into_iter()
            .any(names_plait)
    );
}

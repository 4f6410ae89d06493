//! Addresses and hellos: whatever decodes can be shown, and survives another trip.
#![no_main]

use plait_engine::Address;
use plait_engine::wire::hello::Hello;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(address) = Address::decode(bytes) {
        let contacts = address.contacts.iter().map(ToString::to_string);
        let text: String = contacts.chain([address.to_string()]).collect();
        assert!(!text.contains(char::is_control));

        let again = Address::decode(&address.encode()).unwrap();
        assert_eq!(again.incarnation, address.incarnation);
        assert!(address.contacts.starts_with(&again.contacts));
        assert!(address.host.starts_with(&again.host));
    }
    if let Ok(hello) = Hello::decode(bytes) {
        let again = Hello::decode(&hello.encode()).unwrap();
        assert_eq!(
            (again.rails, again.address.host),
            (hello.rails, hello.address.host)
        );
    }
});

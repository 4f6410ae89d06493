//! What kind of device lies behind each interface, and so whether it may lead to another node.

use nix::libc;

use super::netlink;

/// An `ifinfomsg`, after which come the attributes.
const HEADER: usize = 16;
const TUNNELS: [&str; 13] = [
    "tun",
    "wireguard",
    "ovpn",
    "ppp",
    "ipip",
    "sit",
    "gre",
    "gretap",
    "ip6tnl",
    "ip6gre",
    "vxlan",
    "geneve",
    "xfrm",
];

/// Where an interface leads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Reach {
    #[default]
    Wire,
    /// Over some other interface, so it adds no bandwidth.
    Tunnel,
    /// To no other node, for this reason.
    Nowhere(&'static str),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Link {
    pub index: u32,
    pub altnames: Vec<String>,
    pub mtu: Option<u32>,
    /// As `ip link add … type` has it. Empty for hardware.
    kind: String,
    is_loopback: bool,
    master: Option<u32>,
    /// The other end of its pair is in another namespace.
    leaves_namespace: bool,
}

/// What an interface's addresses are good for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Addressing {
    LinkLocal,
    /// It is the host's own, in no subnet, and routes must lead to it.
    Host,
    Subnet,
}

pub(super) fn list() -> Vec<Link> {
    let answers = netlink::ask(libc::RTM_GETLINK, libc::NLM_F_DUMP, &[0; HEADER]);
    answers.iter().filter_map(|it| Link::read(it)).collect()
}

impl Link {
    fn read(answer: &[u8]) -> Option<Self> {
        let (header, attributes) = answer.split_at_checked(HEADER)?;
        let values = |kind| netlink::values(attributes, kind);
        let texts = |outer, inner| {
            let nested = values(outer).flat_map(move |list| netlink::values(list, inner));
            nested.map(netlink::text)
        };
        Some(Self {
            index: netlink::number(&header[4..])?,
            altnames: texts(libc::IFLA_PROP_LIST, libc::IFLA_ALT_IFNAME).collect(),
            mtu: values(libc::IFLA_MTU).find_map(netlink::number),
            kind: texts(libc::IFLA_LINKINFO, libc::IFLA_INFO_KIND).collect(),
            is_loopback: netlink::number(&header[8..])? & libc::IFF_LOOPBACK as u32 != 0,
            master: values(libc::IFLA_MASTER).find_map(netlink::number),
            leaves_namespace: values(libc::IFLA_LINK_NETNSID).next().is_some(),
        })
    }

    pub fn is_bridge(&self) -> bool {
        self.kind == "bridge"
    }

    /// Its speed is made up, and nobody misses it if it has no address.
    pub fn is_virtual(&self) -> bool {
        ["veth", "netkit", "bridge", "dummy", "ifb"].contains(&&*self.kind) || self.is_tunnel()
    }

    pub fn reach(&self, addressing: Addressing, all: &[Self]) -> Reach {
        let is_link_local = addressing == Addressing::LinkLocal;
        let mut ports = all.iter().filter(|it| it.master == Some(self.index));
        match &*self.kind {
            "bridge" if ports.any(|port| port.is_uplink(all)) => Reach::Wire,
            "bridge" => Reach::Nowhere("it is a bridge with no port that leaves this node"),
            "dummy" if addressing == Addressing::Host => Reach::Tunnel,
            "dummy" => Reach::Nowhere("it is a dummy interface"),
            _ if is_link_local && self.master.is_some() => {
                Reach::Nowhere("it is a port of a bridge or a bond")
            }
            _ if is_link_local && (self.is_tunnel() || !self.is_uplink(all)) => {
                Reach::Nowhere("it is virtual, and has only a link-local address")
            }
            _ if self.is_tunnel() => Reach::Tunnel,
            _ => Reach::Wire,
        }
    }

    fn is_tunnel(&self) -> bool {
        TUNNELS.contains(&&*self.kind)
    }

    /// On a host, a veth leads to one of its containers. In a container, it is the way out.
    fn is_uplink(&self, all: &[Self]) -> bool {
        let is_hardware = |link: &Self| link.kind.is_empty() && !link.is_loopback;
        match &*self.kind {
            "veth" | "netkit" => self.leaves_namespace && !all.iter().any(is_hardware),
            kind => !["tun", "dummy", "ifb"].contains(&kind),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(index: u32, kind: &str, master: Option<u32>) -> Link {
        Link {
            index,
            kind: kind.into(),
            master,
            leaves_namespace: kind == "veth",
            ..Link::default()
        }
    }

    #[test]
    fn a_hosts_bridge_leads_out_by_a_nic_and_not_by_its_guests() {
        let bridge = link(1, "bridge", None);
        let with_nic_in = |master| {
            let guests = [link(2, "veth", Some(1)), link(3, "tun", Some(1))];
            let all = [&guests[..], &[link(4, "", master)]].concat();
            bridge.reach(Addressing::Subnet, &all)
        };
        assert_eq!(with_nic_in(Some(1)), Reach::Wire);
        assert!(matches!(with_nic_in(None), Reach::Nowhere(_)));
    }

    #[test]
    fn a_link_local_address_is_worth_a_try_only_on_a_nic_of_its_own() {
        let all = [
            link(1, "", None),
            link(2, "", Some(9)),
            link(3, "veth", None),
            link(4, "tun", None),
        ];
        let is_tried = |link: &Link| link.reach(Addressing::LinkLocal, &all) == Reach::Wire;
        assert_eq!(all.each_ref().map(is_tried), [true, false, false, false]);
    }
}

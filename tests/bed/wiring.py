"""Describes a cluster: which interfaces each node has, and what they are plugged into."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Nic:
    """An interface. All those with the same `network` are plugged together."""

    name: str
    network: str
    address: str | None  # with its prefix length: "10.1.0.1/24"
    mbit: float | None = None  # the rate at which it sends; None is unshaped
    more_addresses: Sequence[str] = ()
    mtu: int = 1500

    @property
    def ip(self) -> str:
        if self.address is None:
            raise ValueError(f"{self.name} has no address")
        return self.address.partition("/")[0]


@dataclass(frozen=True)
class Trunk:
    """A link between the switches of two networks: a bottleneck that rails can share."""

    left: str
    right: str
    mbit: float
    mtu: int = 9000


Wiring = Mapping[str, Sequence[Nic]]
"""Each host's interfaces, in the order in which its kernel lists them."""


def rails(
    speeds: int | Sequence[float | None] = 4, hosts: Sequence[str] = ("node-a", "node-b")
) -> dict[str, list[Nic]]:
    """A sound cluster, given its rails' speeds in Mbit/s or a count of unshaped rails.

    Rail N is the interface rN on the network netN; host H, from 1, is 10.1.N.H/24 there.
    """
    if isinstance(speeds, int):
        speeds = [None] * speeds
    return {
        host: [
            Nic(f"r{rail}", f"net{rail}", f"10.1.{rail}.{number}/24", mbit)
            for rail, mbit in enumerate(speeds)
        ]
        for number, host in enumerate(hosts, start=1)
    }

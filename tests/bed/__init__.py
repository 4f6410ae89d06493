"""A cluster on one machine: nodes are namespaces, rails are shaped veth links.

with Bed(rails([1000, 500])) as bed:
    program = OMPI4.compile(MPI_SOURCES / "order.c")
    print(mpirun(bed, OMPI4, [program]).wait().check().stdout)
"""

from .cluster import Bed
from .launch import mpirun, over_libfabric, over_plait
from .node import Node, Traffic
from .process import Process, Result, wait_until
from .product import BUILD, MPI_SOURCES, ROOT, Unavailable, plait_command, plait_env, read_stats
from .stacks import MPICH, OMPI4, OMPI5, STACKS, Stack, compile_c
from .wiring import Nic, Trunk, Wiring, rails

__all__ = [
    "BUILD",
    "MPICH",
    "MPI_SOURCES",
    "OMPI4",
    "OMPI5",
    "ROOT",
    "STACKS",
    "Bed",
    "Nic",
    "Node",
    "Process",
    "Result",
    "Stack",
    "Traffic",
    "Trunk",
    "Unavailable",
    "Wiring",
    "compile_c",
    "mpirun",
    "over_libfabric",
    "over_plait",
    "plait_command",
    "plait_env",
    "rails",
    "read_stats",
    "wait_until",
]

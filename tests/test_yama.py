"""Single copy within a node under Yama, for which a preloaded library stands in."""

from collections import Counter

import pytest

from bed import MPI_SOURCES, OMPI4, OMPI5, ROOT, compile_c, mpirun, rails
from bed.programs import MIB

MESSAGES = 8


@pytest.fixture
def events(make_bed, tmp_path):
    """Sends large messages from rank 0 to rank 1, and counts what the stand-in sees."""

    def events(stack, sender_setup=":", **env):
        source = ROOT / "tests" / "yama" / "yama.c"
        library = compile_c(source, flags=["-shared", "-fPIC"], name="yama.so")
        (tmp_path / "scope").write_text("1\n")
        story = [f"0 send to=1 size={MIB} count={MESSAGES}"]
        story += [f"1 recv from=0 size={MIB} count={MESSAGES}"]
        script = f'if [ "$OMPI_COMM_WORLD_RANK" = 0 ]; then {sender_setup}; fi; exec "$@"'
        command = ["sh", "-c", script, "sh", stack.compile(MPI_SOURCES / "steps.c"), *story]
        env |= {"LD_PRELOAD": str(library), "YAMA": str(tmp_path)}
        # With a sender that helps, the count of reads would depend on timing.
        env |= {"FI_PLAIT_PIPELINED_COPY": "off"}
        mpirun(make_bed(rails(1)), stack, command, ranks=[2, 0], env=env).wait().check()
        return Counter(line.split()[1] for line in (tmp_path / "log").read_text().splitlines())

    return events


def test_what_open_mpi_has_allowed_is_not_narrowed(events):
    seen = events(OMPI5, OMPI_MCA_btl="self,sm")
    assert seen == {"allows-everyone": 2, "reads": MESSAGES}


def test_a_sender_lets_in_its_siblings_once_one_has_been_refused(events):
    assert events(OMPI4) == {"is-refused": 1, "allows-one": 1, "reads": MESSAGES - 1}


def test_a_sender_without_single_copy_lets_nobody_in_and_its_reader_gives_up(events):
    assert events(OMPI4, "export FI_PLAIT_SINGLE_COPY=off") == {"is-refused": 3}

"""`plait run` ahead of a plain launch line puts a job on plait, or says why it is not."""

import re
import shlex
import shutil
import signal

import pytest

from bed import (
    BUILD,
    MPI_SOURCES,
    MPICH,
    OMPI4,
    OMPI5,
    STACKS,
    Process,
    plait_command,
    rails,
    read_stats,
)
from bed.launch import plain_line, plait_run
from bed.plain_jobs import PROGRAMS, runs_on_all_rails
from bed.programs import MIB, misplaced, notices
from bed.stacks import INTEL

OPEN_MPIS = (OMPI4, OMPI5)
LONG = pytest.mark.long
OB1_OVER_PLAIT = ["--mca", "pml", "ob1", "--mca", "btl", "self,ofi", "--mca", "btl_ofi_mode", 2]


def stacks(*quick, others=STACKS):
    """Runs a test under these stacks, and in the long suite under the others."""
    longer = [pytest.param(stack, marks=LONG) for stack in others if stack not in quick]
    return pytest.mark.parametrize("stack", [*quick, *longer], ids=str)


@pytest.fixture
def bed(make_bed):
    return make_bed(rails(2))


def program(stack, name):
    return stack.compile(MPI_SOURCES / f"{name}.c")


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_a_plain_line_runs_on_all_rails(bed, tmp_path, stack, name):
    runs_on_all_rails(bed, stack, name, tmp_path)


@LONG
@pytest.mark.parametrize("hosts", [["node-a"], ["node-a", "node-b"]], ids=len)
@pytest.mark.parametrize("stack", [*STACKS, INTEL], ids=str)
def test_windows_work_among_ranks_of_one_node_too(make_bed, stack, hosts):
    bed = make_bed(rails(2, hosts))
    result = plait_run(bed, stack, "-n", 4, program(stack, "window"), 4).wait().check()
    assert result.stdout.count("all 4 rounds") == 4


@stacks(OMPI5)
def test_every_rank_gets_the_settings_and_the_users_flags_win(bed, stack):
    env = {"FI_PLAIT_POLICY": "sticky", "FI_PLAIT_TIMEOUT": "50", "FI_ODD": "a=b; 'c' $d"}
    flag = ["-genv", "FI_PLAIT_TIMEOUT", 60] if stack == MPICH else ["-x", "FI_PLAIT_TIMEOUT=60"]
    expected = env | {"FI_PLAIT_TIMEOUT": "60", "FI_PLAIT_ON_FAILURE": "abort"}
    words = [*flag, "-n", 2, program(stack, "spawn"), "node-b", *expected]
    result = plait_run(bed, stack, *words, env=env, spawns=True).wait().check()
    for name, value in expected.items():
        assert result.stdout.count(f"parent has {name}={value}\n") == 2
        assert result.stdout.count(f"child has {name}={value}\n") == 1


SHOW = ["sh", "-c", 'echo "$FI_PROVIDER $FI_PLAIT_POLICY $MINE"']


@pytest.mark.parametrize(
    ("stack", "words", "env"),
    [
        (OMPI4, ["-x", "MINE", "-n", 2, *SHOW, ":", "-x", "MINE", "-n", 2], {}),
        (OMPI5, ["-x", "MINE", "-n", 2, *SHOW, ":", "-x", "MINE", "-n", 2], {}),
        (OMPI4, ["--mca", "mca_base_env_list", "MINE", "-n", 4], {}),
        pytest.param(OMPI5, ["--mca", "mca_base_env_list", "MINE", "-n", 4], {}, marks=LONG),
        pytest.param(OMPI4, ["-n", 4], {"OMPI_MCA_mca_base_env_list": "MINE"}, marks=LONG),
        (OMPI4, ["-n", 4], {"HOME": "with a list"}),
        (MPICH, ["-genvlist", "MINE", "-n", 4], {}),
    ],
    ids=lambda value: str(value)[:24],
)
def test_the_users_way_of_passing_variables_works_beside_plaits(bed, tmp_path, stack, words, env):
    if "HOME" in env:
        (tmp_path / ".openmpi").mkdir()
        (tmp_path / ".openmpi/mca-params.conf").write_text("mca_base_env_list = MINE\n")
        env = {"HOME": str(tmp_path)}
    env = env | {"MINE": "mine", "FI_PLAIT_POLICY": "sticky"}
    result = plait_run(bed, stack, *words, *SHOW, env=env).wait().check()
    assert result.stdout.splitlines() == ["plait sticky mine"] * 4


@stacks(MPICH)
def test_arguments_and_the_exit_status_pass_through(bed, stack):
    arguments = ["", "a b", "--dry-run", "--help", "--", "$HOME", "it's"]
    script = 'printf "<%s>" "$@"; exit 7'
    result = plait_run(bed, stack, "-n", 1, "sh", "-c", script, "sh", *arguments).wait()
    assert (result.returncode, result.stdout[: result.stdout.rindex(">") + 1]) == (
        7,
        "".join(f"<{argument}>" for argument in arguments),
    )


def test_a_signal_reaches_the_ranks(bed):
    script = "trap 'echo caught; exit 0' USR1; echo ready; while :; do sleep 0.1; done"
    job = plait_run(bed, OMPI4, "-n", 1, "sh", "-c", script)
    job.expect("ready")
    job.signal(signal.SIGUSR1)
    assert "caught" in job.wait().check().stdout


def test_no_btl_endpoint_opens_for_a_program_without_windows(bed, tmp_path):
    def endpoints(label, *flags, **env):
        env["FI_PLAIT_STATS"] = str(tmp_path / label)
        plait_run(bed, OMPI5, *flags, "-n", 2, program(OMPI5, "order"), 10, env=env).wait().check()
        return len(read_stats(tmp_path / label))

    assert endpoints("plain") == 2
    assert endpoints("asked", "--mca", "btl", "self,ofi") == 4


class TestNeverSilent:
    @stacks(MPICH)
    def test_a_job_that_starts_on_another_transport_fails(self, bed, stack):
        """As an MPI without libfabric would, these ranks ignore what `plait run` has set."""
        away = ["OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,tcp", "FI_PROVIDER=tcp"]
        words = ["-n", 2, "env", *away, program(stack, "order"), 10]
        result = plait_run(bed, stack, *words).wait()
        assert result.returncode != 0 and "misplaced" not in result.stdout
        assert re.search("has started without plait: .*chose another", notices(result)[0])

    @stacks(MPICH)
    def test_a_job_that_plait_cannot_serve_fails_with_the_reason(self, bed, stack):
        env = {"FI_PLAIT_RAILS": "tcp:eth9"}
        result = plait_run(bed, stack, "-n", 2, program(stack, "order"), 10, env=env).wait()
        assert result.returncode != 0 and "misplaced" not in result.stdout
        assert "eth9" in notices(result)[0]

    @pytest.mark.parametrize(
        ("stack", "flags"),
        [
            pytest.param(OMPI4, ["--mca", "pml", "ob1"], marks=LONG),
            (OMPI5, ["--mca", "pml", "ob1"]),
            (MPICH, ["-genv", "FI_PROVIDER=tcp"]),
        ],
        ids=str,
    )
    def test_a_flag_for_another_transport_wins_with_a_warning(self, bed, tmp_path, stack, flags):
        env = {"FI_PLAIT_STATS": str(tmp_path), "FI_TCP_IFACE": "r0", "OMPI_MCA_btl": "self,tcp"}
        job = plait_run(bed, stack, *flags, "-n", 2, program(stack, "order"), 10, env=env)
        result = job.wait().check()
        assert misplaced(result) == (0, 10) and read_stats(tmp_path) == []
        [warning] = notices(result)
        assert "wins, so messages may not go over plait" in warning

    def test_an_inherited_choice_of_another_transport_gives_way_with_a_note(self, bed, tmp_path):
        env = {"FI_PLAIT_STATS": str(tmp_path), "OMPI_MCA_pml": "ob1", "FI_PROVIDER": "tcp"}
        job = plait_run(bed, OMPI5, "-n", 2, program(OMPI5, "order"), 10, env=env)
        replaced = re.findall(r"plait: (\w+)=.* is replaced by", job.wait().check().stderr)
        assert replaced == ["FI_PROVIDER", "OMPI_MCA_pml"]
        assert read_stats(tmp_path)[0]["sends"] >= 10


class TestMatchedReceives:
    @stacks(*OPEN_MPIS, others=[MPICH, INTEL])
    def test_they_are_right_for_types_that_scatter(self, bed, stack):
        result = plait_run(bed, stack, "-n", 2, program(stack, "matched")).wait().check()
        assert "0 receives differ" in result.stdout

    @LONG
    def test_they_are_right_beyond_2_gib(self, make_bed):
        bed = make_bed(rails(1, ["node-a"]))
        result = plait_run(bed, OMPI5, "-n", 2, program(OMPI5, "matched"), "huge").wait().check()
        assert "0 receives differ" in result.stdout

    @LONG
    def test_they_are_right_where_python_has_loaded_the_mpi(self, bed):
        script = """
from array import array
from mpi4py import MPI
world, values = MPI.COMM_WORLD, array("i", [0, 0, 0])
if world.rank == 0:
    world.Send(array("i", [1, 2]), 1)
else:
    world.Mprobe().Recv([values, 1, MPI.INT.Create_vector(2, 1, 2).Commit()])
    print(list(values))
"""
        result = plait_run(bed, OMPI5, "-n", 2, OMPI5.python, "-c", script).wait().check()
        assert result.stdout == "[1, 0, 2]\n"

    @stacks(OMPI5, others=OPEN_MPIS)
    def test_open_mpi_still_needs_the_mend(self, bed, stack):
        """Once this fails, pmpi/src/mrecv.rs and the README's limit are for older versions only."""
        words = ["--mca", "btl", "self", "-n", 2, program(stack, "matched")]
        result = plait_run(bed, stack, *words, options=["--no-preload"]).wait()
        assert "MPI_Mrecv into a vector has wrong data" in result.stdout

    @LONG
    def test_open_mpi_4_still_never_ends_a_synchronous_send_that_they_take(self, bed):
        """Once this fails, the README's limit can go."""
        words = ["-n", 2, program(OMPI4, "matched"), "ssend"]
        plait_run(bed, OMPI4, *OB1_OVER_PLAIT, *words).wait().check()
        with pytest.raises(TimeoutError, match="0 receives differ"):
            plait_run(bed, OMPI4, *words, timeout=10).wait()


class TestPrinted:
    """What `--dry-run` and `plait env` print does what `plait run` does."""

    @staticmethod
    def spawns_over_plait(bed, stack, line, stats):
        words = [*plain_line(bed, stack, spawns=True), "-n", 2, program(stack, "spawn"), "node-b"]
        bed.nodes[0].run(["sh", "-ec", line(shlex.join(map(str, words)))]).check()
        assert sum(entry["receives"] >= 32 for entry in read_stats(stats)) == 2

    @stacks(MPICH)
    def test_the_dry_runs_line(self, bed, tmp_path, stack):
        dry_run = f"FI_PLAIT_STATS={tmp_path} {plait_command()} run --dry-run"
        self.spawns_over_plait(bed, stack, lambda line: f'eval "$({dry_run} {line})"', tmp_path)

    @stacks(OMPI4)
    def test_the_exports(self, bed, tmp_path, stack):
        exports = f'eval "$(FI_PLAIT_STATS={tmp_path} {plait_command()} env {stack.launcher})"'
        own = "" if stack == MPICH else " -x HOME"
        self.spawns_over_plait(
            bed, stack, lambda line: f"{exports}; {line.replace(' -n ', f'{own} -n ')}", tmp_path
        )

    @stacks(OMPI5, others=OPEN_MPIS)
    def test_the_parameter_file(self, bed, tmp_path, stack):
        stats, node = tmp_path / "stats", bed.nodes[0]
        command = [plait_command(), "env", "--format", "mca-params", stack.launcher]
        text = node.run(command, {"FI_PLAIT_STATS": str(stats)}).check().stdout
        (tmp_path / ".openmpi").mkdir()
        (tmp_path / ".openmpi/mca-params.conf").write_text(text)
        line = [*plain_line(bed, stack), "-n", 2, program(stack, "matched")]
        assert "0 receives differ" in node.run(line, {"HOME": str(tmp_path)}).check().stdout
        assert len(read_stats(stats)) == 2

    def test_the_modulefile_adds_to_paths_and_keeps_values_as_text(self):
        env = {"LD_PRELOAD": "libm.so.6", "FI_PLAIT_STATS": '[exec id] "$a"'}
        lines = plait("env", "--format", "modulefile", "--mpi", "mpich", **env).stdout.splitlines()
        assert lines[0] == "#%Module1.0"
        assert r'setenv FI_PLAIT_STATS "\[exec id\] \"\$a\""' in lines
        assert f'prepend-path FI_PROVIDER_PATH "{BUILD}"' in lines
        assert [line for line in lines if "LD_PRELOAD" in line] == [
            f'append-path LD_PRELOAD "{BUILD}/libplait_mpi.so"'
        ]


def plait(*words, command=None, **env):
    line = [command or plait_command(), *words]
    return Process(line, {"PATH": "/usr/bin:/bin", **env}, timeout=30).wait()


def launcher(folder, name, script):
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return folder / name


class TestOtherLaunchers:
    def test_srun_gets_the_variables_of_every_mpi_whatever_sbatch_has_left(self, tmp_path):
        srun = launcher(tmp_path, "srun", "env")
        lines = plait("run", srun, SLURM_EXPORT_ENV="NONE").check().stdout.splitlines()
        env = dict(line.split("=", 1) for line in lines)
        wanted = {"FI_PROVIDER": "plait", "OMPI_MCA_mtl": "ofi", "MPIR_CVAR_CH4_NETMOD": "ofi"}
        assert wanted.items() <= env.items()
        assert {*wanted, "LD_PRELOAD"} <= set(env["SLURM_EXPORT_ENV"].split(",")) - {"NONE"}

    @pytest.mark.parametrize(
        ("name", "arguments", "cause"),
        [
            ("srun", ["--export=NONE", "a.out"], "begin its list with ALL"),
            ("a.out", [], "is not mpirun, mpiexec or srun; if it is a launcher, say whose"),
            ("mpirun", ["a.out"], 'to --version it says "mpirun (Open MPI) 3.1.6"'),
        ],
    )
    def test_what_could_not_use_plait_is_not_started(self, tmp_path, name, arguments, cause):
        script = (
            f'[ "$1" = --version ] && echo "mpirun (Open MPI) 3.1.6" || touch {tmp_path}/started'
        )
        result = plait("run", launcher(tmp_path, name, script), *arguments)
        assert result.returncode == 1 and cause in result.stderr
        assert not (tmp_path / "started").exists()

    def test_a_command_without_its_libraries_says_so(self, tmp_path):
        result = plait(
            "run", "--mpi", "any", "true", command=shutil.copy(plait_command(), tmp_path)
        )
        assert result.returncode == 1
        assert "cannot find libplait-fi.so and libplait_mpi.so beside" in result.stderr


class TestIntelMpi:
    @staticmethod
    def benchmarks(bed, stats, name, *arguments):
        """Gives how many of them have run."""
        words = ["-n", 2, INTEL.prefix / "bin" / name, *arguments]
        env = {"FI_PLAIT_STATS": str(stats), "FI_PLAIT_POLICY": "round-robin"}
        result = plait_run(bed, INTEL, *words, env=env).wait().check()
        assert "All processes entering MPI_Finalize" in result.stdout
        assert all(traffic.sent > MIB for traffic in bed.nodes[0].traffic().values())
        assert len(read_stats(stats)) == 2
        return len(re.findall("^# Benchmarking", result.stdout, re.MULTILINE))

    @pytest.mark.parametrize(("name", "count"), [("IMB-MPI1", 17), ("IMB-RMA", 19)])
    def test_its_benchmarks_pass(self, bed, tmp_path, name, count):
        assert self.benchmarks(bed, tmp_path, name, "-msglog", "18:18", "-iter", 4) >= count

    @LONG
    @pytest.mark.parametrize("name", PROGRAMS)
    def test_a_plain_line_runs_on_all_rails(self, bed, tmp_path, name):
        runs_on_all_rails(bed, INTEL, name, tmp_path)


@LONG
def test_it_runs_from_a_folder_with_a_space(bed, tmp_path):
    folder = tmp_path / "it's my folder"
    folder.mkdir()
    for name in ("plait", "libplait-fi.so", "libplait_mpi.so"):
        shutil.copy(BUILD / name, folder)
    job = plait_run(bed, OMPI4, "-n", 2, program(OMPI4, "matched"), plait=folder / "plait")
    assert "0 receives differ" in job.wait().check().stdout


@pytest.mark.parametrize(
    ("text", "hosts", "warning"),
    [
        ("ant 8 bee 8 cod 4\n", ["ant", "bee", "cod"], None),
        ("ant np=8 gpu\nbee np=8 himem\n", ["ant", "bee"], None),
        ("ant up\nbee up\n", ["ant", "up", "bee"], "line 1: ant, up are each read as a host"),
    ],
)
def test_a_schedulers_host_file_is_read_as_it_is_meant(tmp_path, text, hosts, warning):
    (tmp_path / "hosts").write_text(text)
    result = plait("check", "--list-hosts", "--hostfile", tmp_path / "hosts").check()
    assert result.stdout.split() == hosts
    assert warning in result.stderr if warning else not result.stderr

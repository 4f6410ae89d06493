"""plait installs, runs with its build gone, and uninstalls.

Whatever goes into a system's folders goes into an overlay that only one node of a bed sees.
"""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from bed import (
    BUILD,
    MPI_SOURCES,
    MPICH,
    OMPI4,
    OMPI5,
    ROOT,
    STACKS,
    Unavailable,
    mpirun,
    over_libfabric,
    rails,
    read_stats,
)
from bed.namespace import ROOTLESS
from bed.plain_jobs import PROGRAMS, runs_on_all_rails
from bed.programs import misplaced

MAKE = ["make", "--silent", "-C", ROOT, f"PLAIT_BUILD={BUILD}"]
FILES = {
    "bin/plait",
    "lib/libfabric/libplait-fi.so",
    "lib/libfabric/libplait_mpi.so",
    "share/bash-completion/completions/plait",
    "share/fish/vendor_completions.d/plait.fish",
    "share/man/man1/plait.1",
    "share/man/man7/fi_plait.7",
    "share/zsh/site-functions/_plait",
}
# These would send an installation or a build somewhere else.
NOT_INHERITED = ("MAKE", "PREFIX", "DESTDIR", "PROVIDERDIR", "PLAIT_BUILD", "CARGO_TARGET", "GIT_")


def run(*command, succeeds=True, timeout=120):
    env = {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=timeout)
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return done.stdout + done.stderr


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(*MAKE, "dist", f"DISTDIR={folder}")
    return folder


def cluster_with_its_own(make_bed, *folders):
    """Two nodes, each of which keeps its changes to `folders` to itself."""
    if ROOTLESS:
        raise Unavailable("only root can change an overlay of the system's folders")
    bed = make_bed(rails(2))
    for node in bed.nodes:
        for number, folder in enumerate(folders):
            upper, work = (f"/run/bed/{node.name}-{number}/{part}" for part in ("upper", "work"))
            node.run(["mkdir", "-p", upper, work]).check()
            layers = f"lowerdir={folder},upperdir={upper},workdir={work}"
            node.run(["mount", "-t", "overlay", "-o", layers, "overlay", folder]).check()
    return bed


def runs_in_order(bed, scratch, stack=OMPI4):
    """Hides this checkout's build, and runs the ordering program with no FI_PROVIDER_PATH."""
    program = shutil.copy(stack.compile(MPI_SOURCES / "order.c"), scratch)
    for node in bed.nodes:
        node.run(["mount", "-t", "tmpfs", "tmpfs", BUILD]).check()
    env = {"FI_PLAIT_STATS": str(scratch / "stats")}
    result = mpirun(bed, stack, [program], over_libfabric("plait"), env=env).wait().check()
    assert misplaced(result) == (0, 1_048_576)
    assert read_stats(scratch / "stats")[0]["sends"] >= 1_048_576


def is_loaded(node):
    return "plait:" in node.run(["fi_info", "--list"]).check().stdout.split()


def test_open_mpi_runs_over_the_debian_package(make_bed, dist, tmp_path):
    bed = cluster_with_its_own(make_bed, "/usr", "/var")
    [package] = dist.glob("*.deb")
    for node in bed.nodes:
        node.run(["dpkg", "--no-triggers", "--install", package]).check()
    runs_in_order(bed, tmp_path)

    assert "/libfabric/libplait-fi.so" in node.run(["/usr/bin/plait", "info"]).check().stdout
    assert is_loaded(node)
    node.run(["dpkg", "--no-triggers", "--remove", "libfabric-plait"]).check()
    assert not is_loaded(node)


@pytest.mark.parametrize(
    "jobs",
    [
        pytest.param([(OMPI4, "spawn"), (OMPI5, "order"), (MPICH, "window")], id="some"),
        pytest.param(list(itertools.product(STACKS, PROGRAMS)), id="all", marks=pytest.mark.long),
    ],
)
def test_plait_run_works_from_the_debian_package(make_bed, dist, tmp_path, jobs):
    bed = cluster_with_its_own(make_bed, "/usr", "/var")
    [package] = dist.glob("*.deb")
    for node in bed.nodes:
        node.run(["dpkg", "--no-triggers", "--install", package]).check()
        node.run(["mount", "-t", "tmpfs", "tmpfs", BUILD]).check()
    for stack, name in jobs:
        runs_on_all_rails(bed, stack, name, tmp_path / f"{stack}-{name}", Path("/usr/bin/plait"))


@pytest.mark.parametrize("build", ["copied", pytest.param("compiled", marks=pytest.mark.long)])
def test_open_mpi_runs_over_an_installation_from_a_clone(make_bed, tmp_path, build):
    bed = cluster_with_its_own(make_bed, "/usr")
    origin, clone = tmp_path / "origin.git", tmp_path / "clone"
    run("git", "init", "--bare", origin)
    git = ["git", f"--git-dir={origin}", f"--work-tree={ROOT}"]
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@localhost", "commit", "-m", "plait")
    run("git", "clone", origin.as_uri(), clone)
    if build == "compiled":
        run("make", "-C", clone, timeout=3000)
    else:
        (clone / "target/release").mkdir(parents=True)
        for name in ("plait", "libplait-fi.so", "libplait_mpi.so"):
            shutil.copy(BUILD / name, clone / "target/release")
    for node in bed.nodes:
        node.run(["make", "-C", clone, "install"], {"SUDO_USER": "user"}).check()
    shutil.rmtree(clone / "target")
    runs_in_order(bed, tmp_path)

    node.run(["/usr/local/bin/plait", "info"]).check()
    assert "libplait_mpi.so" in node.run(["/usr/local/bin/plait", "env"]).check().stdout
    node.run(["make", "-C", clone, "uninstall"]).check()
    assert not is_loaded(node)


def test_a_prefix_with_a_libfabric_of_its_own_needs_no_path(make_bed, tmp_path):
    bed = cluster_with_its_own(make_bed, OMPI5.prefix)
    for node in bed.nodes:
        output = node.run([*MAKE, "install", f"PREFIX={OMPI5.prefix}"]).check().stdout
        assert "FI_PROVIDER_PATH" not in output
    runs_in_order(bed, tmp_path, OMPI5)
    assert "libfabric 2." in node.run([OMPI5.prefix / "bin/plait", "info"]).check().stdout


def test_any_other_prefix_gets_every_file_and_the_path_to_set(tmp_path):
    prefix = tmp_path / "it's my; prefix"
    advice = run(*MAKE, "install", f"PREFIX={prefix}").splitlines()[-1]
    assert files(tmp_path) == {f"{prefix.name}/{file}" for file in FILES}
    assert "plait:" in run("bash", "-c", f"{advice}; fi_info --list").split()

    (prefix / "bin/other").touch()
    run(*MAKE, "uninstall", f"PREFIX={prefix}")
    assert files(prefix) == {"bin/other"}


def test_destdir_holds_every_file(tmp_path):
    stage, prefix = tmp_path / "stage", tmp_path / "prefix"
    run(*MAKE, "install", f"DESTDIR={stage}", f"PREFIX={prefix}")
    assert files(stage / prefix.relative_to("/")) == FILES
    assert not prefix.exists()
    run(*MAKE, "uninstall", f"DESTDIR={stage}", f"PREFIX={prefix}")
    assert files(stage) == set()


def test_an_installation_that_cannot_finish_does_not_begin(tmp_path):
    (tmp_path / "share").touch()
    error = run(*MAKE, "install", f"PREFIX={tmp_path}", succeeds=False)
    assert f"{tmp_path}/share: it is not a folder" in error
    assert files(tmp_path) == {"share"}


def test_the_tarball_works_where_it_is_unpacked(make_bed, dist, tmp_path):
    [tarball] = dist.glob("*.tar.gz")
    run("tar", "-xzf", tarball, "-C", tmp_path, "--strip-components=1")
    assert files(tmp_path) > FILES
    node = make_bed(rails(1, hosts=["node-a"]))["node-a"]
    env = {"FI_PROVIDER_PATH": f"{tmp_path}/lib/libfabric"}
    node.run([tmp_path / "bin/plait", "info"], env).check()
    exports = node.run([tmp_path / "bin/plait", "env"]).check().stdout
    assert f"FI_PROVIDER_PATH={tmp_path}/lib/libfabric" in exports

    completions = tmp_path / "share/bash-completion/completions/plait"
    complete = 'source "$0"; COMP_WORDS=(plait inf) COMP_CWORD=1; _plait plait inf plait'
    assert run("bash", "-c", f'{complete}; echo "${{COMPREPLY[@]}}"', completions) == "info\n"

#!/bin/bash
# Installs what is missing on Debian or Ubuntu, and does nothing when all is there.
# usage: prepare.sh build|dist|mpi|test|verbs|lint ...
set -euo pipefail
cd "$(dirname "$0")/.."
PATH="$PWD/target/toolchain:$PATH:${HOME:-}/.cargo/bin"
rust_version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

apt_get() {
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian or Ubuntu; assuming that it has the likes of: $*" >&2
        return
    fi
    local package missing=()
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] ||
            missing+=("$package")
    done
    [ ${#missing[@]} != 0 ] || return 0
    echo "Installing ${missing[*]}" >&2
    if ! { apt_get update && apt_get install -y --no-remove --no-install-recommends \
        "${missing[@]}" >/dev/null; }; then
        echo "Could not install them. As root, run: apt-get install ${missing[*]}" >&2
        exit 1
    fi
}

recent_enough() {
    [ -n "$1" ] && printf '%s\n' "$rust_version" "$1" | sort --version-sort --check=quiet
}

has_rust() {
    recent_enough "$(cargo --version 2>/dev/null | cut -d ' ' -f 2)"
}

use_toolchain() {
    mkdir -p target/toolchain
    ln -sf "$1/cargo" "$1/rustc" "$1/rustdoc" target/toolchain/
    hash -r
}

# Debian 12 packages a recent Rust as cargo-web, Ubuntu as cargo-1.NN; later releases have rustup.
rust_from_packages() {
    local package version
    apt_get update
    for package in cargo $(apt-cache pkgnames cargo-1. | grep -Ex 'cargo-1\.[0-9]+' | sort -rV) \
        cargo-web; do
        version=$(LC_ALL=C apt-cache policy "$package" | sed -n 's/.*Candidate: \([0-9]\)/\1/p')
        recent_enough "$version" || continue
        packages "$package" "${package/cargo/rustc}"
        case $package in
        cargo-1.*) use_toolchain "/usr/lib/rust-${package#cargo-}/bin" ;;
        *) use_toolchain /usr/bin ;;
        esac
        return
    done
    packages rustup
}

rust() {
    has_rust && return
    if ! command -v rustup >/dev/null && command -v apt-get >/dev/null; then
        rust_from_packages
    fi
    if ! has_rust && command -v rustup >/dev/null; then
        rustup toolchain install --profile minimal --no-self-update "$rust_version"
        use_toolchain "$(dirname "$(rustup which --toolchain "$rust_version" cargo)")"
    fi
    has_rust || {
        echo "plait needs Rust $rust_version or later; install it with rustup." >&2
        exit 1
    }
}

# The tests start servers of their own. The package would start one for the whole machine.
keep_new_sshd_off() {
    local flag=/etc/ssh/sshd_not_to_be_run
    [ ! -e /usr/sbin/sshd ] && [ ! -e $flag ] && command -v dpkg-query >/dev/null || return 0
    echo "Creating $flag, so that installing openssh-server starts no service" >&2
    as_root install -D -m 644 /dev/null $flag
}

rust_linters() {
    cargo fmt --version >/dev/null 2>&1 && cargo clippy --version >/dev/null 2>&1 && return
    command -v rustup >/dev/null && rustup component add rustfmt clippy && return
    echo "make lint needs rustfmt and clippy; install them with rustup." >&2
    exit 1
}

python_linters() {
    [ -x target/linters/bin/mypy ] && return
    /usr/bin/python3 -m venv target/linters
    target/linters/bin/pip install --quiet ruff==0.17.8 mypy==2.5.0 pytest==9.2.0
}

for group; do
    case $group in
    build)
        packages ca-certificates gcc libc6-dev libclang-dev libfabric-dev pkg-config
        rust
        ;;
    dist) packages binutils dpkg-dev ;;
    mpi)
        packages hostname iproute2 libfabric-bin libopenmpi-dev mount nftables openmpi-bin python3 \
            util-linux
        ;;
    test)
        keep_new_sshd_off
        packages binutils dpkg-dev git openssh-client openssh-server \
            python3-mpi4py python3-numpy python3-pip python3-pytest python3-pytest-xdist \
            python3-setuptools python3-wheel valgrind
        ;;
    verbs) packages ibverbs-providers kmod ;;
    lint)
        packages clang-format clang-tidy python3-venv shellcheck
        rust_linters
        python_linters
        ;;
    *)
        echo "usage: $0 build|dist|mpi|test|verbs|lint ..." >&2
        exit 2
        ;;
    esac
done

#!/bin/bash
# Copies a finished build into place, or removes it again.
# usage: [PREFIX=...] [DESTDIR=...] [PROVIDERDIR=...] [PLAIT_BUILD=...] install.sh install|uninstall
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

fail() {
    echo "$*" >&2
    exit 1
}

# make, sh and zsh leave the tilde of PREFIX=~/x as it is.
absolute() {
    realpath --canonicalize-missing --no-symlinks -- "${1/#\~\//${HOME:-}/}"
}

# The folder that the libfabric under the prefix searches; with no PREFIX, the one plait links.
searched_folder() {
    local linked library
    linked=$(pkg-config --variable=libdir libfabric 2>/dev/null || true)
    if [ -z "${PREFIX:-}" ] && [ -n "$linked" ]; then
        echo "$linked/libfabric"
        return
    fi
    for library in "$prefix"/{lib/*-linux-*,lib,lib64}/libfabric.so.1; do
        if [ -e "$library" ]; then
            echo "${library%.so.1}"
            return
        fi
    done
}

build=${PLAIT_BUILD:-target/release}
prefix=$(absolute "${PREFIX:-/usr/local}")
stage=${DESTDIR:+$(absolute "$DESTDIR")}
searched=$(searched_folder)
providers=$(absolute "${PROVIDERDIR:-${searched:-$prefix/lib/libfabric}}")

# Calls its arguments with the mode, the source and the destination of each file.
for_each_file() {
    "$@" 644 "$build/libplait-fi.so" "$providers/libplait-fi.so"
    "$@" 644 "$build/libplait_mpi.so" "$providers/libplait_mpi.so"
    "$@" 755 "$build/plait" "$prefix/bin/plait"
    "$@" 644 man/plait.1 "$prefix/share/man/man1/plait.1"
    "$@" 644 man/fi_plait.7 "$prefix/share/man/man7/fi_plait.7"
    "$@" 644 "$scratch/bash" "$prefix/share/bash-completion/completions/plait"
    "$@" 644 "$scratch/zsh" "$prefix/share/zsh/${ZSH_FOLDER:-site-functions}/_plait"
    "$@" 644 "$scratch/fish" "$prefix/share/fish/vendor_completions.d/plait.fish"
}

check() {
    local folder=$stage$3
    [ -f "$2" ] || fail "$2 is missing: run make first"
    until folder=$(dirname "$folder") && [ -e "$folder" ]; do :; done
    [ -d "$folder" ] || fail "cannot install into $folder: it is not a folder"
    [ -w "$folder" ] || fail "cannot write to $folder: use sudo, or a PREFIX of your own"
}

put() {
    install -D --no-target-directory --mode="$1" -- "$2" "$stage$3"
    echo "installed $stage$3"
}

remove() {
    [ -e "$stage$3" ] || return 0
    rm -f -- "$stage$3"
    echo "removed $stage$3"
    removed=yes
}

scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

case ${1:-} in
install)
    [ -x "$build/plait" ] || fail "$build/plait is missing: run make first"
    for shell in bash zsh fish; do
        "$build/plait" completions "$shell" >"$scratch/$shell"
    done
    for_each_file check
    for_each_file put
    if [ -z "$stage" ] && [ "$providers" != "$(absolute "${searched:-/}")" ]; then
        echo "libfabric does not look in that folder by itself. Without plait run, set for every rank:"
        printf '    export FI_PROVIDER_PATH=%q\n' "$providers"
    fi
    ;;
uninstall)
    for_each_file remove
    [ -n "${removed:-}" ] || echo "Nothing is installed under $stage$prefix; was PREFIX the same?"
    ;;
*) fail "usage: $0 install|uninstall" ;;
esac

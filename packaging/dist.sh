#!/bin/bash
# Packs a finished build as a tarball and, where dpkg is, as a Debian package.
# usage: [DISTDIR=...] [PLAIT_BUILD=...] dist.sh
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022
unset PROVIDERDIR

version=$(sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
output=${DISTDIR:-target/dist}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p -- "$output"

# Installs under the prefix $2 in the folder $1, without debugging information.
stage() {
    DESTDIR=$1 PREFIX=$2 packaging/install.sh install >/dev/null
    find "$1" -type f \( -name 'libplait*.so' -o -path '*/bin/plait' \) \
        -exec strip --strip-unneeded {} +
}

tarball() {
    local name
    name=plait-$version-$(uname -m)
    PROVIDERDIR=/$name/lib/libfabric stage "$scratch/tar" "/$name"
    install -D --mode=644 --target-directory="$scratch/tar/$name/share/doc/plait" LICENSE-*
    tar --create --gzip --sort=name --owner=0 --group=0 --numeric-owner \
        --directory="$scratch/tar" "$name" >"$output/$name.tar.gz"
    echo "$output/$name.tar.gz"
}

# The packages that hold the libraries which the binaries link. libfabric's symbols alone would
# allow too old a version, so it is left out here.
dependencies() {
    mkdir "$scratch/debian"
    touch "$scratch/debian/control"
    (cd "$scratch" && dpkg-shlibdeps --warnings=0 -xlibfabric1 -O "$@") | sed 's/^shlibs:Depends=//'
}

debian_package() {
    local root=$scratch/deb providers architecture depends file
    providers=/usr/lib/$(dpkg-architecture --query DEB_HOST_MULTIARCH)/libfabric
    architecture=$(dpkg --print-architecture)
    PROVIDERDIR=$providers ZSH_FOLDER=vendor-completions stage "$root" /usr
    gzip --best --no-name "$root"/usr/share/man/man?/*
    mkdir -p "$root/usr/share/doc/libfabric-plait" "$root/DEBIAN"
    cat LICENSE-MIT LICENSE-APACHE >"$root/usr/share/doc/libfabric-plait/copyright"
    depends=$(dependencies "$root/usr/bin/plait" "$root$providers"/libplait*.so)
    (cd "$root" && find usr -type f -exec md5sum {} + | sort -k 2) >"$root/DEBIAN/md5sums"
    cat >"$root/DEBIAN/control" <<END
Package: libfabric-plait
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-The plait contributors} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du --summarize --block-size=1K "$root/usr" | cut -f 1)
Depends: libfabric1 (>= 1.17), $depends
Section: net
Priority: optional
Description: ordered, fault-tolerant multi-rail provider for libfabric
 plait joins shared memory and all of a node's network rails into one
 endpoint. This package holds the provider and the plait command.
END
    file=$output/libfabric-plait_${version}_$architecture.deb
    dpkg-deb --root-owner-group -Zgzip --build "$root" "$file" >/dev/null
    echo "$file"
}

tarball
if command -v dpkg-shlibdeps >/dev/null; then
    debian_package
else
    echo "No Debian package was built: dpkg-shlibdeps is missing." >&2
fi

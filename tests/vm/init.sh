#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process. Its root is the host's, read-only, with one folder to write in.
# Each line on the console names a job there: JOB.sh is run, and leaves JOB.out, .err and .status.
set -e
/bin/busybox mkdir -p /proc /host
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
for module in /modules/*.ko; do
    insmod "$module"
done

jobs=$(cat /jobs-folder)
mount -t 9p -o trans=virtio,version=9p2000.L,msize=512000,ro,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mkdir -p /host/dev/shm
mount -t tmpfs tmpfs /host/dev/shm
mount -t tmpfs tmpfs /host/run
mount -t 9p -o trans=virtio,version=9p2000.L jobs "/host$jobs"
echo "127.0.0.1 localhost guest" >/hosts
mount --bind /hosts /host/etc/hosts
hostname guest
ip link set lo up
ulimit -l unlimited

touch "/host$jobs/ready"
while read -r job; do
    path=/host$jobs/$job
    status=0
    PATH=/usr/sbin:/usr/bin:/sbin:/bin /bin/chroot /host /bin/sh "$jobs/$job.sh" \
        </host/dev/null >"$path.out" 2>"$path.err" || status=$?
    echo "$status" >"$path.draft"
    mv "$path.draft" "$path.status"
done

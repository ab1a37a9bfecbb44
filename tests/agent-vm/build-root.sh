#!/bin/bash
# Installs a minimal Debian with systemd, logind and polkit in the directory $1. Run it as root.
set -euo pipefail

modules='/lib/modules/*/kernel'
included=(arch crypto lib fs/ext4 fs/jbd2 fs/mbcache.ko drivers/block/virtio_blk.ko drivers/input drivers/virtio)
options=(--dpkgopt "path-exclude=$modules/*" --dpkgopt 'path-exclude=/usr/share/locale/*'
  --dpkgopt 'path-exclude=/usr/share/man/*' --dpkgopt force-unsafe-io)
for path in "${included[@]}"; do
  options+=(--dpkgopt "path-include=$modules/$path*")
done
rm -rf "$1.partial"
mmdebstrap --variant=apt "${options[@]}" \
  --include=dbus,dbus-user-session,initramfs-tools,libpam-systemd,linux-image-amd64,polkitd,procps,systemd-sysv,udev \
  bookworm "$1.partial" http://deb.debian.org/debian
mv "$1.partial" "$1"

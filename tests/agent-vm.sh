#!/bin/bash
# Follows docs/agent.md in a Debian guest, with the real systemd, logind, polkit and uinput.
#   cargo build --release -p fed-client -p fed-capture --bins --examples && sudo tests/agent-vm.sh
# Needs qemu-system-x86, mmdebstrap, e2fsprogs and dpkg-dev. FED_BINARIES names another directory
# of programs. The guest has no network.
set -euo pipefail
cd "$(dirname "$0")/.."

target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
export FED_BINARIES=${FED_BINARIES:-$target/release}
work=$target/agent-vm
root=$work/root
mkdir -p "$work"
[[ -d $root ]] || tests/agent-vm/build-root.sh "$root"

install "$(packaging/build-deb.sh)" "$root/root/keystroke-agent.deb"
install "$FED_BINARIES/examples/replay_keys" tests/agent-vm/guest.sh "$root/root"
cat >"$root/etc/systemd/system/agent-test.service" <<UNIT
[Unit]
After=systemd-logind.service systemd-user-sessions.service
[Service]
ExecStart=/root/guest.sh
ExecStopPost=/bin/systemctl poweroff --force --force
StandardOutput=tty
TTYPath=/dev/ttyS0
UNIT
rm -f "$work/disk.img"
mke2fs -q -t ext4 -d "$root" "$work/disk.img" 2G

# With -icount the guest's clock counts instructions and skips idle time, so the replayed timing
# does not depend on the host's speed or load.
timeout 1h qemu-system-x86_64 -accel tcg -icount shift=0,sleep=off -rtc clock=vm -cpu Westmere -m 1G \
  -nic none -display none -serial stdio -no-reboot \
  -drive "file=$work/disk.img,format=raw,if=virtio,cache=unsafe" \
  -kernel "$root"/boot/vmlinuz-* -initrd "$root"/boot/initrd.img-* \
  -append 'root=/dev/vda rw quiet panic=-1 mitigations=off console=ttyS0 systemd.mask=serial-getty@ttyS0.service systemd.wants=agent-test.service' \
  </dev/null | tee "$work/console.log"
grep -q '^== all checks passed' "$work/console.log"

#!/bin/bash
# Packages the built fed-client as target/keystroke-agent_VERSION_ARCH.deb, and prints that path.
#   cargo build --release -p fed-client && packaging/build-deb.sh
# Needs dpkg-dev and binutils. FED_BINARIES names another directory of programs, and
# DEBFULLNAME and DEBEMAIL name the maintainer.
set -euo pipefail
cd "$(dirname "$0")/.."
umask 022

target=$(realpath --canonicalize-missing "${CARGO_TARGET_DIR:-target}")
client=${FED_BINARIES:-$target/release}/fed-client
version=$("$client" --version | cut -d ' ' -f 2)
architecture=$(dpkg --print-architecture)
staging=$(mktemp --directory)
trap 'rm -rf "$staging"' EXIT
root=$staging/root

install -D --strip "$client" "$root/usr/bin/fed-client"
install_files() { install -D --mode 644 --target-directory "$root/$1" "${@:2}"; }
install_files etc packaging/keystroke-agent.conf
install_files usr/lib/systemd/user packaging/systemd/keystroke-agent.service
install_files usr/lib/systemd/system packaging/systemd/keystroke-capture.{service,socket}
install_files usr/share/polkit-1/actions packaging/*.policy
install_files usr/share/doc/keystroke-agent docs/agent.md
install --mode 644 LICENSE "$root/usr/share/doc/keystroke-agent/copyright"
install -D --target-directory "$root/DEBIAN" packaging/debian/{postinst,prerm,postrm}
echo /etc/keystroke-agent.conf >"$root/DEBIAN/conffiles"

# dpkg-shlibdeps insists on a source package's directory.
install -D /dev/null "$staging/debian/control"
libraries=$(cd "$staging" && dpkg-shlibdeps -O root/usr/bin/fed-client 2>/dev/null)
cat >"$root/DEBIAN/control" <<CONTROL
Package: keystroke-agent
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-Local build} <${DEBEMAIL:-root@localhost}>
Installed-Size: $(du --summarize --block-size=1K "$root" | cut -f 1)
Depends: ${libraries#shlibs:Depends=}, dbus-user-session, libpam-systemd, polkitd, systemd, udev
Section: admin
Priority: optional
Description: continuous access control by typing rhythm
 Learns how a consenting user types, and locks the screen when somebody else does.
 Keystrokes never leave the device.
CONTROL

package=$target/keystroke-agent_${version}_$architecture.deb
dpkg-deb --root-owner-group -Zgzip --build "$root" "$package" >&2
echo "$package"

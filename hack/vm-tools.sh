#!/bin/sh
# Prints the directory of Debian's cloud kernel, the modules that a node needs and busybox, and fetches them on first use.
set -eu
prefix="${XDG_CACHE_HOME:-$HOME/.cache}/berth/vm"
if ! command -v qemu-system-x86_64 >/dev/null; then
	echo "qemu-system-x86_64 is missing: install Debian's package qemu-system-x86" >&2
	exit 1
fi

# The marker comes last, so that an interrupted install is done again.
if [ ! -e "$prefix/complete" ]; then
	echo "Installing a kernel and busybox in $prefix" >&2
	rm -rf "$prefix"
	mkdir -p "$prefix/apt/lists/partial" "$prefix/modules"
	(
		cd "$prefix/apt"
		set -- -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User=root
		apt-get "$@" update
		apt-get "$@" download busybox-static "$(apt-cache "$@" show linux-image-cloud-amd64 | awk '$1 == "Depends:" {print $2; exit}')"
		for package in *.deb; do dpkg-deb --extract "$package" root; done
		cp root/boot/vmlinuz-* ../vmlinuz
		find root -type f -name busybox -path '*/bin/*' -exec cp {} .. \;
		# Each module is numbered to load after those that it needs.
		number=10
		for module in virtio_ring virtio virtio_pci_modern_dev virtio_pci_legacy_dev virtio_pci virtio_blk failover net_failover virtio_net overlay llc stp bridge veth; do
			number=$((number + 1))
			find root -name "$module.ko*" -exec cp {} "../modules/$number-$module.ko" \;
		done
	) >&2
	rm -rf "$prefix/apt"
	touch "$prefix/complete"
fi
echo "$prefix"

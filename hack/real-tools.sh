#!/bin/sh
# Prints the directory of the programs that a real node needs beside Kubernetes' own, and fetches them on first use.
# Debian's packages are unpacked, not installed, so no service starts and the host's package lists stay as they are.
set -eu
etcd=3.4.16
prefix="${XDG_CACHE_HOME:-$HOME/.cache}/berth/real-etcd-$etcd"

# The marker comes last, so that an interrupted install is done again.
if [ ! -e "$prefix/complete" ]; then
	echo "Installing etcd, containerd, runc and the CNI plugins in $prefix" >&2
	rm -rf "$prefix"
	micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge "etcd=$etcd" >&2
	mkdir -p "$prefix/apt/lists/partial"
	(
		cd "$prefix/apt"
		set -- -qq -o Dir::State::Lists="$PWD/lists" -o Dir::Cache="$PWD" -o APT::Sandbox::User=root
		apt-get "$@" update
		apt-get "$@" download containerd runc containernetworking-plugins
		for package in *.deb; do dpkg-deb --extract "$package" root; done
		cd root/usr
		cp bin/containerd bin/containerd-shim-runc-v2 bin/ctr sbin/runc lib/cni/bridge lib/cni/host-local lib/cni/loopback "$prefix/bin"
	) >&2
	rm -rf "$prefix/apt"
	touch "$prefix/complete"
fi
echo "$prefix/bin"

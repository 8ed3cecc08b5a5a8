#!/bin/sh
# Usage: dist.sh DIRECTORY VERSION IMAGE DOWNLOAD_URL HELM PLATFORM...
# Fills DIRECTORY with the archives for each platform, the krew manifest, the chart, install.yaml and their checksums.
# The chart names IMAGE's repository, and the krew manifest finds the archives under DOWNLOAD_URL, which may be empty.
set -eu
cd "$(dirname "$0")/.."
dist=$1 version=$2 image=$3 url=$4 helm=$5
shift 5

sum="shasum -a 256"
if command -v sha256sum >/dev/null; then sum=sha256sum; fi
# This keeps macOS from adding its ._ files to an archive.
export COPYFILE_DISABLE=1

rm -rf "$dist"
mkdir -p "$dist"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$dist/berth.yaml" <<END
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: berth
spec:
  version: v$version
  shortDescription: Explain Pending pods and inspect node pools
  description: |
    Runs the real scheduler on a copy of your cluster, to say why a pod is
    Pending and what would fix it. Also reports on, audits and rebalances the
    node pools and control-plane nodes of the Berth scheduler.
  platforms:
END

for platform; do
	os=${platform%/*} arch=${platform#*/}
	name="berth_${version}_${os}_$arch" plugin=kubectl-berth
	echo "Packing $name" >&2
	# Windows gets only the plugin.
	target=build
	if [ "$os" = windows ]; then target=$plugin; fi
	GOOS=$os GOARCH=$arch make --no-print-directory "$target" BIN="$work/$name" VERSION="$version"
	cp LICENSE README.md "$work/$name"
	if [ "$os" = windows ]; then
		mv "$work/$name/$plugin" "$work/$name/$plugin.exe"
		plugin=$plugin.exe
	else
		tar -czf "$dist/$name.tar.gz" -C "$work" "$name"
	fi

	archive=kubectl-$name.tar.gz
	tar -czf "$dist/$archive" -C "$work/$name" "$plugin" LICENSE
	rm -r "${work:?}/$name"
	cat >>"$dist/berth.yaml" <<END
    - selector:
        matchLabels: {os: $os, arch: $arch}
      uri: ${url:+$url/}$archive
      sha256: "$($sum <"$dist/$archive" | cut -d ' ' -f 1)"
      bin: $plugin
END
done

cp -R manifests/charts/berth "$work/chart"
sed "s|^  repository: localhost/berth\$|  repository: ${image%:*}|" manifests/charts/berth/values.yaml >"$work/chart/values.yaml"
"$helm" package "$work/chart" --version "$version" --app-version "$version" --destination "$dist"
hack/install-manifest.sh "$helm" "$dist/berth-$version.tgz" >"$dist/install.yaml"

cd "$dist"
$sum -- *.tar.gz *.tgz *.yaml >checksums.txt

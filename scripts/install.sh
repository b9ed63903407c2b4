#!/bin/sh
# install.sh [FOLDER]: installs a release of gatelab into FOLDER (default ~/.local/bin), after checking its SHA-256.
# GATELAB_RELEASE_URL is the address under which the release's files are. The copy of this script that
# is published with a release has that release's as its default.
set -eu

release=${GATELAB_RELEASE_URL:-}
folder=${1:-$HOME/.local/bin}

die() { echo "install.sh: $*" >&2; exit 1; }
download() { curl --fail --silent --show-error --location --proto-redir "=${release%%:*}" --retry 2 --output "$work/$1" "$release/$1"; }
sha256() { if command -v sha256sum > /dev/null; then sha256sum; else shasum --algorithm 256; fi | cut -d ' ' -f 1; }

[ -n "$release" ] || die "set GATELAB_RELEASE_URL, such as https://github.com/OWNER/gatelab/releases/latest/download"
platform=$(uname -sm | tr 'A-Z ' 'a-z-' | sed 's/x86_64/amd64/; s/aarch64/arm64/')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
trap 'exit 130' INT TERM

download SHA256SUMS || die "found no release at $release"
line=$(grep -E "^[0-9a-f]{64}  gatelab-[^/ ]+-$platform\.tar\.gz$" "$work/SHA256SUMS") ||
  die "the release has no archive for $platform: build gatelab with cargo install"
archive=${line##* }
download "$archive" || die "cannot download $archive"
[ "$(sha256 < "$work/$archive")" = "${line%% *}" ] || die "$archive has the wrong checksum, so nothing was installed"

tar -C "$work" -xzf "$work/$archive" gatelab
mkdir -p "$folder"
install -m 755 "$work/gatelab" "$folder/gatelab"
version=$("$folder/gatelab" --version)
echo "installed $version in $folder"
case :$PATH: in *":$folder:"*) ;; *) echo "add $folder to your PATH" ;; esac

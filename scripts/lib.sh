# shellcheck shell=bash disable=SC2034
# The paths, versions and helpers that the scripts share.
set -euo pipefail

scripts=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
checkout=$(dirname "$scripts")
dev_home=${GATELAB_DEV_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/gatelab-dev}
mirror=${GATELAB_MIRROR:-$(dirname "$checkout")/shared/mirror}
# GATELAB_DEV_IMAGE_STORE=containerd selects a second private engine, with the image store of Docker Desktop.
engine_home=$dev_home/engine${GATELAB_DEV_IMAGE_STORE:+-$GATELAB_DEV_IMAGE_STORE}
engine_host=unix://$engine_home/docker.sock
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$dev_home/target}

default_controller=v1.9.0
default_kubernetes=v1.34.3
default_helm=v4.2.0
tested_controllers=(v1.9.0 v1.7.1 v1.8.3)
packaged_kubernetes=(v1.29.4 v1.30.3 v1.31.4 v1.32.3 v1.33.4 v1.34.3)
helmfile_version=1.5.2
actionlint_version=1.7.12
opentofu_version=1.11.5
tofu_providers=(kubernetes=3.1.0 helm=3.1.2 kubectl=2.1.3)
tofu_providers_folder=tofu-providers-$(cksum <<< "${tofu_providers[*]}" | cut -d ' ' -f 1)
echo_image=registry.k8s.io/gateway-api/echo-basic:v1.6.0-dev.3

say() { printf 'dev: %s\n' "$*" >&2; }
die() { say "$*"; exit 3; }
has_mirror() { [ -d "$mirror" ]; }

# once DIR COMMAND...: has COMMAND fill a new folder, passed as its last argument, which then
# becomes DIR. So DIR is either whole or absent, whatever was interrupted or runs at the same time.
once() {
  local dir=$1
  shift
  [ -d "$dir" ] && return
  mkdir -p "$(dirname "$dir")"
  (
    flock 8
    [ -d "$dir" ] && exit
    say "providing ${dir#"$dev_home"/}"
    rm -rf "$dir.part"
    "$@" "$dir.part" >&2
    mv "$dir.part" "$dir"
  ) 8> "$dir.lock"
}

# Installs those of the named Debian packages that the machine lacks.
need_packages() {
  [ "$(dpkg-query -W -f '${db:Status-Status}\n' "$@" 2> /dev/null | grep -cx installed)" = $# ] && return
  say "installing $*"
  apt-get -qq update >&2 || say "some package lists could not be updated"
  DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 install --no-install-recommends "$@" > /dev/null
}

# The Debian archive that this machine's apt uses.
debian_archive() { awk '$1 == "URIs:" { print $2; exit }' /etc/apt/sources.list.d/debian.sources; }

# The Envoy that is packaged for an Envoy Gateway release: of the minor that it asks for, or else
# the oldest that there is.
envoy_for() {
  case $1 in
    v1.[2-6].*) echo v1.36.2 ;;
    v1.7.*) echo v1.37.0 ;;
    v1.8.*) echo v1.38.3 ;;
    v1.9.*) echo v1.39.0 ;;
    *) return 1 ;;
  esac
}

# The Envoy that an Envoy Gateway release asks for.
envoy_asked_by() { awk -v release="$1:" '/^envoyGateway:/ { on = 1 } on && $1 == release { at = 1 } at && $1 == "envoy:" { print $2; exit }' "$checkout/catalog.yaml"; }

# Images carry this checksum of the files that they are made from, so that a change makes them anew.
recipe() { cat "$scripts"/{wrap,node-image} "$scripts"/node/* | cksum | cut -d ' ' -f 1; }
node_image() { echo "gatelab-dev/node:$1-$(recipe)"; }

use_cache() { export GATELAB_CACHE=${GATELAB_CACHE:-$dev_home/cache} GATELAB_MIRROR=$mirror GATELAB_OFFLINE=true; }
use_tools() { [[ :$PATH: == *":$dev_home/bin:"* ]] || export PATH=$dev_home/bin:$PATH; }
use_engine() { use_tools; export DOCKER_HOST=$engine_host; }

# Checkouts share the build folder, and cargo tells their sources apart by file times alone.
claim_build_folder() {
  local owner=$CARGO_TARGET_DIR/checkout profile
  if [ -f "$owner" ] && [ "$(cat "$owner")" != "$checkout" ]; then
    for profile in dev release; do
      cargo clean --quiet --manifest-path "$checkout/Cargo.toml" --package gatelab --profile "$profile"
    done
  fi
  mkdir -p "$CARGO_TARGET_DIR"
  echo "$checkout" > "$owner"
}

# build release|debug: sets GATELAB_BIN, unless the caller has named a binary there already.
build() {
  [ -z "${GATELAB_BIN:-}" ] || return 0
  claim_build_folder
  cargo build --locked --manifest-path "$checkout/Cargo.toml" --profile "${1/debug/dev}" >&2
  export GATELAB_BIN=$CARGO_TARGET_DIR/$1/gatelab
}

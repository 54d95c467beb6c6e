#!/bin/sh
# Makes a small base image from Debian's packages, for machines that reach no image registry.
# Usage: base-image.sh [NAME]. Needs root, mmdebstrap and buildah. Does nothing if NAME exists.
set -eu

name=${1:-localhost/outlast-test-base:bookworm}
if buildah inspect --type image "$name" >/dev/null 2>&1; then
    exit 0
fi

work=$(mktemp -d)
container=outlast-base-$$
trap 'buildah rm "$container" >/dev/null 2>&1 || true; rm -rf "$work"' EXIT

mmdebstrap --quiet --variant=apt --include=python3,ca-certificates,git bookworm "$work/rootfs.tar"
buildah from --name "$container" scratch >/dev/null
buildah add --quiet "$container" "$work/rootfs.tar" /
buildah config --env PATH=/usr/local/bin:/usr/bin:/usr/sbin:/bin:/sbin "$container"
buildah commit --quiet "$container" "$name"

#!/bin/bash
# Builds the images into $OUT. images.rs runs it from the workspace's root, in namespaces of its own.
# The arguments are NAME=VALUE pairs for the environment of the Dockerfile's cargo.
set -euo pipefail
umask 022
[ $$ = 1 ] || { echo "this mounts over /run, so it runs only in namespaces of its own" >&2; exit 1; }

# Whatever buildah stores is in memory, and goes with the namespaces.
for dir in $HIDDEN; do mount --no-mtab -t tmpfs tmpfs "$dir"; done
work=/run/images
mkdir -p $work/tmp
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >$work/policy.json
printf '[storage]\ndriver = "overlay"\ngraphroot = "%s"\nrunroot = "%s"\n' $work/layers $work/state >$work/storage.conf
printf '[network]\nnetwork_config_dir = "%s"\n' $work/networks >$work/containers.conf
touch $work/registries.conf
export HOME=$work TMPDIR=$work/tmp CONTAINERS_CONF=$work/containers.conf \
  CONTAINERS_STORAGE_CONF=$work/storage.conf CONTAINERS_REGISTRIES_CONF=$work/registries.conf

# For each RUN, buildah starts itself again with no environment, so LD_LIBRARY_PATH is not enough
# to find the libraries that were unpacked with it.
shopt -s nullglob
ldconfig -X -C $work/ld.so.cache "${BUILDAH%/bin/*}"/root/{usr/,}lib/*-linux-gnu
mount --no-mtab --bind $work/ld.so.cache /etc/ld.so.cache

buildah() { "$BUILDAH" "$@"; }
policy=(--signature-policy "$work/policy.json")

# Starts an image's files in $root.
begin() {
  container=$(buildah from "${policy[@]}" scratch)
  root=$(buildah mount "$container")
  mkdir -p "$root/etc"
  mkdir -m 1777 "$root/tmp"
}

# Stores them under the name $1, with the options of `buildah config` that follow.
finish() {
  buildah config "${@:2}" "$container"
  buildah commit "${policy[@]}" --quiet --rm "$container" "$1"
}

save() {
  rm -f "$OUT/$1.tar"
  buildah push "${policy[@]}" --quiet "$2" "docker-archive:$OUT/$1.tar:$2"
}

search_path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin

begin
install -D "$BUSYBOX" "$root/bin/busybox"
for applet in $("$BUSYBOX" --list); do
  [ "$applet" = busybox ] || ln -s busybox "$root/bin/$applet"
done
# busybox-static needs no library, but a busybox from PATH may.
libraries=$(ldd "$BUSYBOX" 2>/dev/null | grep -o '/[^ ]*' || true)
for library in $libraries; do cp --parents --dereference "$library" "$root"; done
finish "$BUSYBOX_IMAGE" --env PATH=$search_path --cmd '["/bin/sleep", "infinity"]'
save busybox "$BUSYBOX_IMAGE"

# For distroless/cc. The libraries are listed, so a service that needs another fails as it would there.
begin
libc=$(ldd /bin/sh | awk '$1 == "libc.so.6" { print $3 }')
loader=$(ldd /bin/sh | awk '$1 ~ /^\// { print $1 }')
cp --parents --dereference --target-directory "$root" "$loader" \
  "${libc%/*}"/{libc.so.6,libm.so.6,libgcc_s.so.1} /etc/ssl/certs/ca-certificates.crt
printf '%s\n' root:x:0:0::/root:/sbin/nologin nonroot:x:65532:65532::/home/nonroot:/sbin/nologin >"$root/etc/passwd"
printf '%s\n' root:x:0: nonroot:x:65532: >"$root/etc/group"
install -d -o 65532 -g 65532 "$root/home/nonroot"
finish gcr.io/distroless/cc-debian13:nonroot --user 65532 --workingdir /home/nonroot \
  --env PATH=$search_path --env SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt

# For debian, from which the Dockerfile takes one program.
begin
install -D /bin/chmod "$root/usr/bin/chmod"
finish docker.io/library/debian:trixie-slim --env PATH=$search_path

# For rust: the host's compilers, crates and debug build. They keep their paths, or cargo would
# compile everything again, and are overlays, so the host's files stay as they are.
begin
for dir in bin lib lib64 sbin; do ln -s usr/$dir "$root/$dir"; done
volumes=(--volume /usr:/usr:O)
for dir in /etc/alternatives "$TOOLCHAIN" "$CRATES" "$TARGET"; do
  if [[ -d $dir && $dir/ != /usr/* ]]; then volumes+=(--volume "$dir:$dir:O"); fi
done
# A crate that clippy compiled depends on this file, by its full path.
volumes+=(--volume "$PWD/Cargo.toml:$PWD/Cargo.toml:ro")
finish docker.io/library/rust:1-trixie --env "PATH=$TOOLCHAIN/bin:$search_path" \
  --env "CARGO_HOME=$CRATES" --env "CARGO_TARGET_DIR=$TARGET" --env CARGO_NET_OFFLINE=true "${@/#/--env=}"

# "host" is this script's own network, which has no link. The second build finds the first's layers.
for service in provider-svc controller-svc; do
  buildah build "${policy[@]}" --pull=never --isolation chroot --network host --layers "${volumes[@]}" \
    --build-arg PROFILE=dev --build-arg STRIP=yes --build-arg "PACKAGES=$PACKAGES" \
    --file deploy/Dockerfile --target $service --tag "$REGISTRY/$service:$TAG" .
  save $service "$REGISTRY/$service:$TAG"
done

# Both images: see docker-bake.hcl. It cross-compiles, since the AWS SDK takes hours under emulation.
FROM --platform=$BUILDPLATFORM docker.io/library/rust:1-trixie AS build
ARG BUILDARCH
ARG TARGETARCH
WORKDIR /src
# /cross names the CPU to cross-compile for. It is empty for the builder's own.
RUN case "$TARGETARCH" in \
      "$BUILDARCH") ;; \
      amd64) echo x86_64 ;; \
      arm64) echo aarch64 ;; \
      *) echo "no build for $TARGETARCH" >&2; exit 1 ;; \
    esac > /cross \
 && if [ -s /cross ]; then \
      apt-get update \
      && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH" \
      && rustup target add "$(cat /cross)-unknown-linux-gnu"; \
    fi
COPY . .
# The tests' cluster sets these, to reuse the workspace's debug build.
ARG PROFILE=dist
ARG PACKAGES="--package provider-svc --package controller-svc --package bulkheadctl"
ARG STRIP=""
# One locked cache for both platforms makes them build in turn: each needs about 9 GB of memory.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    cpu="$(cat /cross)" \
 && target="${cpu:+$cpu-unknown-linux-gnu}" \
 && cargo build --locked --profile "$PROFILE" $PACKAGES \
      ${cpu:+--target "$target" --config "target.$target.linker='$cpu-linux-gnu-gcc'"} \
 && if [ "$PROFILE" = dev ]; then folder=debug; else folder="$PROFILE"; fi \
 && cd "${CARGO_TARGET_DIR:-target}/$target/$folder" \
 && install -D ${STRIP:+--strip --strip-program "${cpu:+$cpu-linux-gnu-}strip"} \
      --target-directory /out provider-svc controller-svc bulkheadctl

FROM docker.io/library/debian:trixie-slim AS coreutils

FROM gcr.io/distroless/cc-debian13:nonroot AS base
LABEL org.opencontainers.image.licenses=Apache-2.0
COPY LICENSE /usr/share/doc/bulkhead/
COPY --from=build /out/bulkheadctl /usr/local/bin/
USER 65532:65532

FROM base AS provider-svc
# For the init container that opens the socket's folder.
COPY --from=coreutils /usr/bin/chmod /usr/local/bin/
COPY --from=build /out/provider-svc /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/provider-svc"]

FROM base AS controller-svc
COPY --from=build /out/controller-svc /usr/local/bin/
ENTRYPOINT ["/usr/local/bin/controller-svc"]

# Both images: see docker-bake.hcl. It cross-compiles, since the AWS SDK takes hours under emulation.
FROM --platform=$BUILDPLATFORM rust:1-trixie AS build
ARG TARGETARCH
WORKDIR /src
RUN case "$TARGETARCH" in \
      amd64) echo x86_64 ;; \
      arm64) echo aarch64 ;; \
      *) echo "no build for $TARGETARCH" >&2; exit 1 ;; \
    esac > /arch \
 && if [ "$TARGETARCH" != "$(dpkg --print-architecture)" ]; then \
      apt-get update \
      && apt-get install --yes --no-install-recommends "crossbuild-essential-$TARGETARCH"; \
    fi \
 && rustup target add "$(cat /arch)-unknown-linux-gnu"
COPY . .
# One locked cache for both platforms makes them build in turn: each needs about 9 GB of memory.
RUN --mount=type=cache,target=/usr/local/cargo/registry,sharing=locked \
    --mount=type=cache,target=/src/target,sharing=locked \
    target="$(cat /arch)-unknown-linux-gnu" \
 && cargo build --profile dist --locked --target "$target" \
      --config "target.$target.linker='$(cat /arch)-linux-gnu-gcc'" \
      --package provider-svc --package controller-svc --package bulkheadctl \
 && cd "target/$target/dist" \
 && install -D --target-directory /out provider-svc controller-svc bulkheadctl

FROM debian:trixie-slim AS coreutils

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

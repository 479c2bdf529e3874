# Publishes a release when its tag is pushed. The logic is in `cargo xtask release`: see docs/releasing.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

concurrency: release-${{ github.ref }}

env:
  TAG: ${{ github.ref_name }}
  REGISTRY: ghcr.io/${{ github.repository }}
  CARGO_INCREMENTAL: "0"

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      - run: cargo xtask release check "$TAG"
      - run: cargo xtask test

  # Apart from `publish`, so that a failure there can be run again without building again.
  images:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 240
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      # Docker's default builder cannot push an image for two platforms.
      - run: docker buildx create --use --driver docker-container
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: cargo xtask release images "$TAG" "$REGISTRY"

  publish:
    needs: images
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      packages: write
      # The identity that cosign signs as.
      id-token: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup update stable
      # crane, syft, helm and cosign all use Docker's login.
      - run: docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
        env:
          TOKEN: ${{ github.token }}
      - run: cargo xtask release package "$TAG" "$REGISTRY"
      - run: cargo xtask release publish "$TAG" "$REGISTRY"
      - run: gh release create "$TAG" --verify-tag --generate-notes --prerelease="$PRERELEASE" dist/release/*
        env:
          GH_TOKEN: ${{ github.token }}
          PRERELEASE: ${{ contains(github.ref_name, '-') }}

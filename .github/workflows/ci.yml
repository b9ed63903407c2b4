name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    strategy:
      fail-fast: false
      matrix:
        part: [lint, local, kind]
    name: ${{ matrix.part }}
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      CARGO_TARGET_DIR: ${{ github.workspace }}/target
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - uses: actions/setup-go@v6
        with:
          go-version: stable
          cache: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/gatelab-dev
            ~/.cargo/registry
            target
          key: ${{ matrix.part }}-${{ hashFiles('Cargo.lock', 'catalog.yaml') }}
          restore-keys: ${{ matrix.part }}-
      - if: matrix.part == 'lint'
        run: go install github.com/rhysd/actionlint/cmd/actionlint@v1.7.12
      - if: matrix.part == 'local'
        run: sudo apt-get update && sudo apt-get install --no-install-recommends docker-registry
      - name: Allow the local provider its user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run ${{ matrix.part }}

  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: cargo run --locked -- run tests/fixtures/local/admit.yaml --provider local --no-controller

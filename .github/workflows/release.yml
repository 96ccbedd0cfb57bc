# Builds and tests the wheels and the npm packages, and uploads them as artifacts. It publishes nothing.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  wheel:
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    strategy: &platforms
      fail-fast: false
      matrix:
        include:
          - {platform: linux-x64, target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
          - {platform: linux-arm64, target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
          - {platform: darwin-x64, target: x86_64-apple-darwin, runner: macos-15-intel}
          - {platform: darwin-arm64, target: aarch64-apple-darwin, runner: macos-15}
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: PyO3/maturin-action@v1
        with:
          maturin-version: v1.17.3
          target: ${{ matrix.target }}
          rust-toolchain: "1.100"
          # The preloaded library expects `dlsym` and the pthread functions in libc, where they are since glibc 2.34.
          manylinux: "2_34"
          args: --release --strip --out wheels
      - uses: actions/upload-artifact@v7
        with: {name: "wheel-${{ matrix.platform }}", path: wheels, if-no-files-found: error}

  npm:
    needs: wheel
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-node@v7
        with: {node-version: 26}
      - uses: actions/download-artifact@v8
        with: {pattern: wheel-*}
      - name: Pack the wheels' binaries
        run: |
          binaries=()
          for directory in wheel-*; do
            unzip -j "$directory"/*.whl '*.data/scripts/stormlab' -d "$directory"
            binaries+=("${directory#wheel-}=$directory/stormlab")
          done
          node npm/pack.mjs packages "${binaries[@]}"
      - uses: actions/upload-artifact@v7
        with: {name: npm, path: packages, if-no-files-found: error}

  install:
    needs: npm
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 10
    strategy: *platforms
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-python@v7
        with: {python-version: "3.11"}
      - uses: actions/setup-node@v7
        with: {node-version: 26}
      - uses: actions/download-artifact@v8
        with: {pattern: "{npm,wheel-${{ matrix.platform }}}", merge-multiple: true, path: tests/fixtures/packages}
      - name: Install and run both packages
        working-directory: tests/fixtures/packages
        run: |
          pip install --no-index ./*.whl
          npm install --offline --save-optional --prefix . ./*.tgz
          for command in stormlab node_modules/.bin/stormlab; do
            [ "$GITHUB_REF_TYPE" != tag ] || [ "$("$command" --version)" = "stormlab ${GITHUB_REF_NAME#v}" ]
            "$command" test --seeds 20 plan.stormlab.yaml
            [ "$RUNNER_OS" != Linux ] || "$command" test --seeds 20 --clock virtual python.stormlab.yaml node.stormlab.yaml
          done

  action:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: ./
        with:
          args: plan.stormlab.yaml --seeds 20
          working-directory: tests/fixtures/packages

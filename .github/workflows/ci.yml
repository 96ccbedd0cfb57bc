name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read

jobs:
  check:
    name: .ci/${{ matrix.script }}
    runs-on: ubuntu-latest
    timeout-minutes: ${{ github.event_name == 'schedule' && 90 || 60 }}
    strategy:
      fail-fast: false
      matrix:
        script: [run, packages]
    steps:
      - uses: actions/checkout@v7
        with: {persist-credentials: false}
      - uses: actions/setup-python@v7
        with: {python-version: "3.11"}
      - uses: actions/setup-node@v7
        with: {node-version: 26}
      - run: rustup toolchain install 1.100 --profile minimal --component clippy,rustfmt && rustup default 1.100
      - run: .ci/${{ matrix.script }} ${{ matrix.script == 'run' && github.event_name == 'schedule' && '--all' || '' }}

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    # The data sets may not be redistributed. Their tests are left out, and any other skip fails.
    name: Tests (without real data) and lint
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      # .ci/run is written for root on Debian.
      - run: >-
          docker run --rm --init --shm-size 2g --volume "$PWD:/src" --env PYTEST_ADDOPTS
          python:3.14-bookworm /src/.ci/run
        env:
          PYTEST_ADDOPTS: -m "not real_data"

  compose:
    name: docker compose up
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      # Without either, the test would skip.
      - run: docker info && docker compose version
      - run: make test ARGS=tests/system/test_compose_up.py

name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Allow the sandbox its user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run
      - run: LAZARUS_TEST_SLOW=1 bin/test -m slow

  macos:
    runs-on: macos-latest
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      # This has a step of its own, since it alone says whether Lazarus starts on a Mac at all.
      - name: Make an HTTPS request by host name from the terminal
        run: bin/test tests/test_first_request.py
      - name: Run all the tests
        if: ${{ !cancelled() }}
        run: bin/test

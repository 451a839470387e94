name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      # The Ray test needs a network namespace, which Ubuntu 24.04 denies by default.
      - run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - run: make install
      - name: Pull the image that the compose file names
        run: |
          image=$(.venv/bin/python -c 'from kerasnames.serving.repository import IMAGE; print(IMAGE)')
          docker pull "$image"
      - run: make test
        env:
          PYTEST_ADDOPTS: --require-services

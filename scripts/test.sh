#!/usr/bin/env bash
# Install the checkout in .venv, with every extra, and run the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

# Python compiles and caches each module when it is first imported, which is faster than pip compiling all of them.
unset PYTHONDONTWRITEBYTECODE
"python$(cat .python-version)" -m venv .venv
.venv/bin/pip install --quiet --no-compile --editable ".[all,dev]"
.venv/bin/pytest --numprocesses auto --maxprocesses 4 "$@"

#!/usr/bin/env bash
# Installs the lowest version of each dependency that pyproject.toml allows, and runs both designs with them.
# Usage: tests/lowest.sh PYTHON
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$1" -m venv env
env/bin/python - "$checkout/pyproject.toml" > lowest.txt << 'PYTHON'
import sys, tomllib
with open(sys.argv[1], "rb") as file:
    print("\n".join(tomllib.load(file)["project"]["dependencies"]).replace(">=", "=="))
PYTHON
env/bin/pip install --quiet --constraint lowest.txt "$checkout" pytest hypothesis
mkdir configs
cp "$checkout"/configs/{demo,twins}.toml configs
env/bin/bsha run configs/demo.toml --quiet
env/bin/bsha run configs/twins.toml --quiet
test -s demo/report.html -a -s demo/twins/report.html
# The readers and the pooled maps, which use what those studies do not.
env/bin/pytest -q -p no:cacheprovider --disable-warnings "$checkout"/tests/{formats,steps/test_covariates.py,steps/test_regions.py}
echo "Both designs run with the lowest versions."

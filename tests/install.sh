#!/usr/bin/env bash
# Installs bsha outside the checkout, from a wheel and from a git URL, and runs the demo with each.
# Usage: tests/install.sh PYTHON
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
"$1" -m venv env
env/bin/pip wheel --quiet --no-deps --wheel-dir wheels "$checkout"
mkdir configs
cp "$checkout/configs/demo.toml" configs
for source in wheels/*.whl "git+file://$checkout"; do
  env/bin/pip install --quiet "$source"
  env/bin/bsha run configs/demo.toml --quiet
  test -s demo/report.html
  echo "The demo runs under $(env/bin/python --version), installed from $source."
  rm -r demo
  env/bin/pip uninstall --quiet --yes bsha-cli
done

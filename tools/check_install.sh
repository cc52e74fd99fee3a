#!/usr/bin/env bash
# Install a wheel, and the checkout's git URL, in fresh environments, and run `prep` from each.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
unset PYTHONPATH

git clone --quiet "$root" source
"$root/.venv/bin/python" -m build --wheel --outdir dist source > build.log
for source in dist/*.whl "git+file://$root"; do
    python3 -m venv fresh
    fresh/bin/pip install --quiet --no-compile --constraint "$root/constraints.txt" "$source"
    fresh/bin/python -c "import meshdp; meshdp.write(meshdp.primitives.stokes_sphere(), 'in.vtp')"
    fresh/bin/meshdp prep in.vtp out.mdp --ranks 2 --json
    rm -rf fresh in.vtp out.mdp
done

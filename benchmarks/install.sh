#!/usr/bin/env bash
# Install the last commit as a wheel and from git. Train, resume and evaluate outside the checkout.
#     bash benchmarks/install.sh
set -euo pipefail
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"

python3 -m venv env
env/bin/pip wheel --quiet --no-deps "$repository"
for source in trueppo-*.whl "git+file://$repository"; do
    env/bin/pip install --quiet --no-compile --constraint "$repository/constraints.txt" "$source"
    env/bin/trueppo train CartPole-v1 --steps 4096 --stop-at 2048 --out run
    env/bin/trueppo resume run
    env/bin/trueppo eval run --episodes 3
    env/bin/trueppo report run --html page.html
    env/bin/pip uninstall --quiet --yes trueppo
    rm -r run
done

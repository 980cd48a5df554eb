#!/usr/bin/env bash
# Train on the nine 10,000-row D4RL slices, one job a core, and report.
# usage: scripts/benchmarks/slices.sh SLICE_DIRECTORY OUT [key=value ...]
set -euo pipefail
slices=$1 out=$2
shift 2

for task in walker2d hopper halfcheetah; do
    files=("$slices/$task"-{medium,medium-replay,medium-expert}-v2.hdf5)
    cppo train -m hydra/launcher=batched "hydra.sweep.dir=$out" progress=false \
        "data=$(IFS=,; echo "${files[*]}")" "task=$task" "$@"
done
cppo report "$out"

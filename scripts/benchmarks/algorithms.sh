#!/usr/bin/env bash
# Train all eight algorithms at their defaults on one dataset, and report. They share one cached fit.
# usage: scripts/benchmarks/algorithms.sh OUT data=PATH [key=value ...]
set -euo pipefail
out=$1
shift

cppo train -m "hydra.sweep.dir=$out" algo=cppo,mle,bc,mopo,morel,combo,rambo,mobile eval.episodes=20 eval.every=0 "$@"
cppo report "$out"

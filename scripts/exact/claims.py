"""Rerun the experiments behind docs/benchmarks/exact-claims.md: print their tables and save a plot for each."""

import argparse
from pathlib import Path

from matplotlib import rc_context

from cppo_torch.common.plotting import PLOT_STYLE
from scripts.exact import claim_baselines, claim_coefficients, claim_confidence, claim_gap

CLAIMS = {
    "confidence": claim_confidence.run_experiment,
    "gap": claim_gap.run_experiment,
    "coefficients": claim_coefficients.run_experiment,
    "baselines": claim_baselines.run_experiment,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CLAIMS), default=list(CLAIMS))
    parser.add_argument("--out", type=Path, default=Path("runs/exact-claims"), help="the directory for the figures")
    parser.add_argument("--overwrite", action="store_true", help="replace figures that exist")
    options = parser.parse_args()
    paths = {claim: options.out / f"exact-{claim}.png" for claim in options.only}
    for path in paths.values():
        if path.exists() and not options.overwrite:
            parser.error(f"{path} exists; pass --overwrite or another --out")
    options.out.mkdir(parents=True, exist_ok=True)
    for claim, path in paths.items():
        print(f"## {claim}\n")
        with rc_context(PLOT_STYLE | {"font.size": 8, "text.parse_math": True}):
            CLAIMS[claim]().savefig(path, dpi=90)


if __name__ == "__main__":
    main()

"""The simulation of Chen and Nichols' poster: MSE, false-positive rate and power of four twin estimators."""

import argparse
from itertools import product

import numpy as np

from benchmarks.common import in_processes, print_table
from bsha_cli.declarations.estimators import ESTIMATORS
from bsha_cli.declarations.settings import EstimateSettings
from bsha_cli.designs.families.simulation import family_values, twin_pedigree
from bsha_cli.simulate.noise import Texture
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_of_lrt
from tests.arrays import twin_study

METHODS = ("nnls", "reml", "bayes-reml", "falconer")
SIXTHS = [(a, c) for a in range(5) for c in range(5 - a)]
PAIRS = (10, 30, 50)


def one_setting(pairs, sixths, replicates):
    """For each method: the MSE of h², the share rejected at 5%, and how many fits did not converge."""
    pedigree, (a, c) = twin_pedigree(pairs, pairs), np.divide(sixths, 6)
    values = family_values(
        pedigree, Texture(np.ones(replicates, bool), 0), (a, c, 0.0), np.random.default_rng([pairs, *sixths])
    )
    study, defaults, rows = twin_study(values.astype(float), pedigree), EstimateSettings(), []
    for method in METHODS:
        maps = ESTIMATORS[method].fit(study, slice(None), defaults)
        rejected = np.mean(logp_of_lrt(maps["lrt"]) >= SIGNIFICANT)
        rows.append([np.nanmean((maps["h2"] - a) ** 2), rejected, np.isnan(maps["h2"]).sum()])
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicates", type=int, default=10_000)
    cases = list(product(PAIRS, SIXTHS, [parser.parse_args().replicates]))
    found = np.reshape(in_processes(one_setting, cases), (len(PAIRS), len(SIXTHS), len(METHODS), 3))
    null = np.array([a == 0 for a, _ in SIXTHS])
    rows = []
    for pairs, own in zip(PAIRS, found, strict=True):
        print(f"{pairs}+{pairs} pairs: MSE, and the percentage rejected (false positives where A = 0, else power)\n")
        cells = [[f"{mse:.4f}, {100 * rejected:.1f}" for mse, rejected, _ in setting] for setting in own]
        print_table(
            ["A, C, E in sixths", *METHODS],
            [[f"{a}, {c}, {6 - a - c}", *row] for (a, c), row in zip(SIXTHS, cells, strict=True)],
        )
        for method, (mse, rejected, failed) in zip(METHODS, own.transpose(1, 2, 0), strict=True):
            versus = [np.sum(own[:, 0, 0] < mse), np.sum(own[~null, 0, 1] > rejected[~null])]
            rates = f"{100 * rejected[null].min():.1f} to {100 * rejected[null].max():.1f}"
            rows.append(
                [
                    f"{pairs}+{pairs}",
                    method,
                    f"{mse.mean():.4f}",
                    rates,
                    f"{100 * rejected[~null].mean():.1f}",
                    *(versus if method != "nnls" else ["", ""]),
                    int(failed.sum()),
                ]
            )
    header = [
        "pairs",
        "method",
        "mean MSE",
        "false positives, %",
        "mean power, %",
        "NNLS has lower MSE, of 15",
        "NNLS has more power, of 10",
        "unconverged",
    ]
    print_table(header, rows)


if __name__ == "__main__":
    main()

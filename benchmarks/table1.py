"""Table 1 of Zhao, Li and Zhu for all seven methods, beside the published figures."""

import argparse
from functools import cache
from itertools import product

import numpy as np

from benchmarks.common import in_processes, print_table
from bsha_cli.declarations.settings import SamplerSettings, SimulateSettings
from bsha_cli.designs.unrelated import simulation as unrelated
from bsha_cli.designs.unrelated.stats import moments
from bsha_cli.designs.unrelated.stats.projection import diagonalise
from bsha_cli.simulate.accuracy import accuracy
from bsha_cli.simulate.anatomy import cube
from bsha_cli.simulate.truth import true_map
from bsha_cli.stats.pvalues import SIGNIFICANT, logp_of_lrt
from bsha_cli.stats.sampler.run import Sampler
from tests import arrays

PEOPLE, SNPS = 1000, 20_000
# For h² = 0.7, MEGHA has the paper's sensitivities of 0.74 and 0.61 at standard errors of 0.305 and 0.364.
MATCHED_SNPS = {"low": 46_500, "high": 66_000}
CELLS = list(product(range(1, 7), ("low", "high")))
SAMPLERS = {
    "BSHA1": SamplerSettings(ising=False),
    "BSHA2": SamplerSettings(dirichlet=False),
    "BSHA3": SamplerSettings(region_level=False),
    "BSHA": SamplerSettings(),
}
# The paper's RMSE, sensitivity and specificity in thousandths, for each of CELLS.
PUBLISHED = {
    "GCTA": "184 882 860 188 605 860 184 881 860 187 605 861 184 882 860 190 601 860 "
    "184 881 860 189 607 860 184 892 860 189 591 860 184 883 860 190 616 860",
    "MEGHA": "125 744 950 126 625 950 125 740 950 126 623 950 125 739 950 127 614 950 "
    "124 737 950 126 611 950 125 751 950 127 604 950 126 739 950 127 618 950",
    "MMHE": "92 833 897 92 686 897 92 828 897 92 684 897 91 832 897 92 678 897 "
    "92 831 897 92 678 897 91 843 897 92 666 897 92 831 897 92 682 897",
    "BSHA1": "29 908 998 29 815 997 29 883 997 29 818 997 43 833 994 44 672 993 "
    "29 885 997 29 811 996 30 881 997 30 781 996 42 764 994 43 668 993",
    "BSHA2": "22 904 999 23 831 999 22 904 999 23 855 999 34 881 999 34 759 998 "
    "25 858 999 25 719 999 27 897 999 28 717 999 46 774 999 46 689 998",
    "BSHA3": "50 908 996 50 735 996 51 911 997 50 753 996 50 867 996 50 774 995 "
    "50 888 997 50 702 995 50 904 997 50 702 995 50 878 996 50 678 995",
    "BSHA": "24 928 999 24 828 999 24 927 999 24 851 999 30 904 998 34 798 997 "
    "23 912 999 23 830 999 24 922 999 24 801 999 31 907 998 36 792 997",
}


def published(method):
    """(cells, 3)."""
    return np.array(PUBLISHED[method].split(), float).reshape(-1, 3) / 1000


@cache
def eigenvalues(snps=SNPS):
    calls = unrelated.genotype_blocks(PEOPLE, snps, 0, np.random.default_rng(0))
    return diagonalise(unrelated.grm_of(calls, PEOPLE), np.full((PEOPLE, 1), PEOPLE**-0.5))[0]


def one_data_set(cell, number):
    """For each method: RMSE, sensitivity, specificity, coverage, and sensitivity at the paper's specificity."""
    rng = np.random.default_rng([2020, cell, number])
    truth = true_map(cube(), SimulateSettings(scenario=CELLS[cell][0], variance=CELLS[cell][1]), rng)
    study = arrays.rotated_study(truth, eigenvalues(), 0, rng)
    reml = study.reml()
    maps = {
        "GCTA": reml | {"logp": logp_of_lrt(reml["lrt"])},
        "MEGHA": moments.megha(study.score_test()),
        "MMHE": moments.mmhe(study.score_test()),
    }
    maps |= {name: Sampler(study, truth.anatomy, settings).run()[1].maps for name, settings in SAMPLERS.items()}
    rows = []
    for name, own in maps.items():
        strength, threshold = (own["pip"], 0.5) if "pip" in own else (own["logp"], SIGNIFICANT)
        found = accuracy(own, strength > threshold, truth.h2)
        matched = np.quantile(strength[truth.h2 == 0], published(name)[cell, 2])
        measures = [found[key] for key in ("rmse", "sensitivity", "specificity", "coverage")]
        rows.append([*measures, np.mean(strength[truth.h2 > 0] > matched)])
    return rows


def matched_data_set(cell, number):
    """BSHA's RMSE and MEGHA's sensitivity, under the GRM that gives MEGHA the paper's in scenarios 4 to 6."""
    rng = np.random.default_rng([2021, cell, number])
    truth = true_map(cube(), SimulateSettings(scenario=CELLS[cell][0], variance=CELLS[cell][1]), rng)
    study = arrays.rotated_study(truth, eigenvalues(MATCHED_SNPS[CELLS[cell][1]]), 0, rng)
    h2, logp = (
        Sampler(study, truth.anatomy, SAMPLERS["BSHA"]).run()[1].maps["h2"],
        moments.megha(study.score_test())["logp"],
    )
    return np.sqrt(np.mean((h2 - truth.h2) ** 2)), np.mean(logp[truth.h2 > 0] > SIGNIFICANT)


def print_matched(count, easy):
    """`easy` are BSHA's RMSEs in all the cells, of which the first six stand."""
    found = (
        np.array(in_processes(matched_data_set, product(range(6, 12), range(count)))).reshape(6, count, 2).mean(axis=1)
    )
    rows = zip(CELLS[6:], found, published("BSHA")[6:, 0], published("MEGHA")[6:, 1], strict=True)
    table = [[f"{cell[0]} {cell[1]}", f"{a:.4f} ({p:.3f})", f"{b:.3f} ({q:.3f})"] for cell, (a, b), p, q in rows]
    print_table(["matched", "BSHA's RMSE", "MEGHA's sensitivity"], table)
    ratio = np.exp(np.log(np.append(easy[:6], found[:, 0]) / published("BSHA")[:, 0]).mean())
    print(f"With these, the geometric mean is {ratio:.3f}.\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-sets", type=int, default=10, help="for each cell")
    count = parser.parse_args().data_sets
    found = np.array(in_processes(one_data_set, product(range(len(CELLS)), range(count))))
    ours = dict(zip(PUBLISHED, found.reshape(len(CELLS), count, -1, 5).mean(axis=1).swapaxes(0, 1), strict=True))
    names = [f"{scenario} {variance}" for scenario, variance in CELLS]
    print(f"{count} data sets a cell. The paper's figures are in brackets.\n")
    header = ["scenario", "RMSE", "sensitivity", "specificity", "coverage", "sensitivity at the paper's specificity"]
    rows = [
        [
            name,
            f"{a[0]:.4f} ({p[0]:.3f})",
            f"{a[1]:.3f} ({p[1]:.3f})",
            f"{a[2]:.4f} ({p[2]:.3f})",
            f"{a[3]:.3f}",
            f"{a[4]:.3f}",
        ]
        for name, a, p in zip(names, ours["BSHA"], published("BSHA"), strict=True)
    ]
    print_table(header, rows)
    ratio = np.exp(np.log(ours["BSHA"][:, 0] / published("BSHA")[:, 0]).mean())
    print(f"The geometric mean of BSHA's RMSE is {ratio:.3f} of the paper's.\n")
    print_matched(count, ours["BSHA"][:, 0])
    others = list(PUBLISHED)[:-1]
    for column, measure in enumerate(("RMSE", "sensitivity", "specificity")):
        rows = [
            [name, *(f"{ours[m][cell, column]:.3f} ({published(m)[cell, column]:.3f})" for m in others)]
            for cell, name in enumerate(names)
        ]
        print_table([measure, *others], rows)


if __name__ == "__main__":
    main()

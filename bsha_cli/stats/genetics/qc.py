"""Genotype quality control, with PLINK's filters in PLINK's order."""

from dataclasses import dataclass

import numpy as np

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import GenotypeSettings

# A rate that equals its threshold passes, whatever the rounding.
SLACK = 1 + 2.0**-44


def count_calls(calls: Array) -> tuple[Array, Array]:
    """For (SNPs, people) calls: each SNP's heterozygous, homozygous and missing counts; each person's missing."""
    people = calls.shape[1]
    # Eight calls are added at once, as the bytes of one word, in runs too short to overflow a byte.
    flags = np.zeros((len(calls), -(-people // 8) * 8), bool)
    runs = np.arange(0, flags.shape[1] // 8, 255)
    counts = np.zeros((len(calls), 3), np.int32)
    gaps = np.zeros(people, np.int64)
    for column, call in enumerate((1, 2, calls.min())):
        if column < 2 or call < 0:
            np.equal(calls, call, out=flags[:, :people])
            counts[:, column] = np.add.reduceat(flags.view(np.uint64), runs, axis=1).view(np.uint8).sum(axis=1)
    if counts[:, 2].any():
        by_runs = np.add.reduceat(flags.view(np.uint64), np.arange(0, len(calls), 255), axis=0)
        gaps += by_runs.view(np.uint8).sum(axis=0, dtype=np.int64)[:people]
    return counts, gaps


class HardyWeinberg:
    """The exact test of Wigginton, Cutler and Abecasis (2005), not mid-p, for up to `people` people."""

    def __init__(self, people: int) -> None:
        self._log_factorial = np.append(0, np.cumsum(np.log(np.arange(1, 2 * people + 1))))

    def _log_chance(self, hets: Array, rare: Array | int, called: Array | int) -> Array:
        """Of so many heterozygotes, given the count of the rarer allele."""
        f, homozygous = self._log_factorial, (rare - hets) // 2
        ways = f[called] - f[hets] - f[homozygous] - f[called - hets - homozygous] + hets * np.log(2)
        return ways - f[2 * called] + f[rare] + f[2 * called - rare]

    def p(self, hets: int, rare: int, called: int) -> float:
        """For one SNP."""
        chances = self._log_chance(np.arange(rare % 2, rare + 1, 2), rare, called)
        return float(np.exp(chances[chances <= chances[hets // 2] + 1e-8]).sum())

    def fails(self, hets: Array, rare: Array, called: Array, threshold: float) -> Array:
        """Where p < `threshold`. The observed chance alone settles nearly every SNP."""
        chance = np.exp(self._log_chance(hets, rare, called))
        failed = chance * (rare // 2 + 1) < threshold
        for snp in np.flatnonzero((chance < threshold) & ~failed):
            failed[snp] = self.p(hets[snp], rare[snp], called[snp]) < threshold
        return failed


@dataclass(frozen=True)
class SnpChoice:
    """The mask of SNPs `kept`, every SNP's allele `frequency`, and how many each filter `removed`."""

    kept: Array
    frequency: Array
    removed: dict[str, int]


def choose_snps(counts: Array, people: int, settings: GenotypeSettings) -> SnpChoice:
    hets, homozygous, missing = counts.astype(np.int64).T
    called, alleles = people - missing, hets + 2 * homozygous
    rare = np.minimum(alleles, 2 * called - alleles)
    failures = {
        "geno": (missing > settings.geno * people * SLACK) | (called == 0),
        "hwe": HardyWeinberg(people).fails(hets, rare, called, settings.hwe),
        "maf": rare * SLACK < settings.maf * 2 * called,
    }
    kept, removed = np.ones(len(counts), bool), {}
    for name, failed in failures.items():
        removed[name] = int(np.sum(kept & failed))
        kept &= ~failed
    return SnpChoice(kept, alleles / np.maximum(2 * called, 1), removed)

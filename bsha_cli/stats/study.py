"""What a design (unrelated people, or twins) supplies to the methods that serve them all."""

from collections.abc import Callable, Sequence
from typing import Protocol, Self

import numpy as np

from bsha_cli.arrays import Array, blocks
from bsha_cli.parallel import pmap
from bsha_cli.stats.evidence import Curves, Evidence

FOLDS = 5
# Fixed, because BLAS rounds differently for other shapes, and results must not depend on threads or memory.
BLOCK = 512

# One relabelling of the data for each generator; None stands for the data as observed.
Shuffles = Sequence[np.random.Generator | None]


class Study(Protocol):
    @property
    def n_voxels(self) -> int: ...

    @property
    def standard_error(self) -> float:
        """The standard error of one voxel's h² where the truth is 0."""

    def evidence(self) -> Evidence:
        """The table for the sampler."""

    def curves(self) -> Curves:
        """Each voxel's profile log likelihood of h²."""

    def hold_out(self, fold: int) -> tuple[Self, Curves]:
        """The study without one fold, and the likelihood of h² on that fold given the rest."""

    def scores(self, shuffles: Shuffles) -> Array:
        """(shuffles, V) score statistics for h² > 0, each at most standard normal where h² = 0."""

    def moments(self) -> Array:
        """(V, k) unclipped moment estimates of h² and any other shares, which may be averaged over voxels."""

    def moment_noise(self, generators: Sequence[np.random.Generator]) -> Array:
        """(generators, V) maps that vary as the error of the first moment does, in space too."""

    def constrain(self, moments: Array) -> dict[str, Array]:
        """Maps of `h2`, and any other shares, from unclipped moments."""

    def reml_h2(self) -> Array:
        """The REML map alone, without tests or intervals."""


def fill_by_blocks(out: Array, compute: Callable[[slice], Array]) -> Array:
    """Set `out[block] = compute(block)` for all blocks of voxels, over the threads."""

    def fill(block: slice) -> None:
        out[block] = compute(block)

    pmap(fill, blocks(len(out), BLOCK))
    return out

"""What a design supplies to the methods that serve them all. A method names the part that it needs."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from bsha_cli.common.arrays import Array, blocks
from bsha_cli.runtime import pmap
from bsha_cli.stats.evidence import Curves, Evidence

FOLDS = 5
# Fixed, because BLAS rounds differently for other shapes, and results must not depend on threads or memory.
BLOCK = 512

# One relabelling of the data for each generator; None stands for the data as observed.
Shuffles = Sequence[np.random.Generator | None]


class Moments(Protocol):
    """Estimates that are linear in the data's squares, and so may be averaged over voxels."""

    def moments(self) -> Array:
        """(V, k) unclipped estimates of h² and any other shares."""

    def moment_noise(self, generators: Sequence[np.random.Generator]) -> Array:
        """(generators, V) maps that vary as the error of the first moment does, in space too."""

    def constrain(self, moments: Array) -> dict[str, Array]:
        """Maps of `h2`, and any other shares, from unclipped moments."""


class Likelihood(Protocol):
    def evidence(self) -> Evidence:
        """The table for the sampler."""

    def curves(self) -> Curves:
        """Each voxel's profile log likelihood of h²."""

    def hold_out(self, fold: int) -> tuple[Self, Curves]:
        """The study without one fold, and the likelihood of h² on that fold given the rest."""

    def reml_maps(self, block: slice) -> dict[str, Array]:
        """Some voxels' shares, with `lrt` and the interval of h²."""

    def reml_h2(self) -> Array:
        """The whole REML map, without tests or intervals."""

    def robust_score(self, block: slice) -> Array:
        """A standard normal score for h² > 0 that does not need normal values."""


class Scheme(Protocol):
    """A way to permute: the `name` of what is shuffled, and any dear `flops`, per N² for each voxel and shuffle."""

    name: ClassVar[str]
    flops: ClassVar[int]

    def scores(self, study: Any, shuffles: Shuffles) -> Array: ...


class Permutations(Protocol):
    @property
    def scheme(self) -> Scheme: ...

    def scores(self, shuffles: Shuffles) -> Array:
        """(shuffles, V) score statistics for h² > 0, each at most standard normal where h² = 0."""


class Study(Moments, Likelihood, Permutations, Protocol):
    @property
    def n_voxels(self) -> int: ...

    @property
    def standard_error(self) -> float:
        """Of one voxel's h², where the truth is 0."""

    def people_at_voxels(self, count: Array) -> Array:
        """How many it analyses, where `count` of the projected people have each voxel."""
        return count


class ImageSummaries(Protocol):
    """A row of numbers for the image as a whole, for each shuffle or each resample of the people."""

    def shuffled(self, shuffles: Shuffles) -> Array: ...

    def resampled(self, generators: Sequence[np.random.Generator]) -> Array: ...


def fill_by_blocks(out: Array, compute: Callable[[slice], Array]) -> Array:
    """Set `out[block] = compute(block)` for all blocks of voxels, over the threads."""

    def fill(block: slice) -> None:
        out[block] = compute(block)

    pmap(fill, blocks(len(out), BLOCK))
    return out

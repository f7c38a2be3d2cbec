"""Who is related to whom. Everything is a label on a person, so kinship stays right when people are dropped."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from bsha_cli.common.arrays import Array

_STORED = ("family", "birth", "clone", "mother", "father", "sex")


@dataclass(frozen=True)
class Pairs:
    """Every two people of one family: their rows, their expected share of genes, and whether they are twins."""

    first: Array
    second: Array
    kinship: Array
    twins: Array

    @property
    def mz(self) -> Array:
        return self.kinship == 1

    @property
    def dz(self) -> Array:
        return self.twins & ~self.mz

    @property
    def siblings(self) -> Array:
        return ~self.twins & (self.kinship == 0.5)


@dataclass(frozen=True)
class Pedigree:
    """People with the same `birth` are twins, and with the same `mz_group` MZ. 0 is an unknown parent or sex."""

    family: Array
    birth: Array
    mz_group: Array
    mother: Array
    father: Array
    sex: Array

    @classmethod
    def from_tree(cls, tree: dict[str, Array]) -> Self:
        return cls(*(tree[name] for name in _STORED))

    def tree(self) -> dict[str, Array]:
        return {name: getattr(self, each) for name, each in zip(_STORED, self.__dataclass_fields__, strict=True)}

    def __len__(self) -> int:
        return len(self.family)

    def __getitem__(self, people: Array) -> Self:
        return self.from_tree({name: labels[people] for name, labels in self.tree().items()})

    def kinship(self, a: Array, b: Array) -> Array:
        """Of people of one family. A parent who is not known is taken to be shared."""
        shared = sum((of[a] == of[b]) | (of[a] == 0) | (of[b] == 0) for of in (self.mother, self.father))
        return np.where(self.mz_group[a] == self.mz_group[b], 1, 0.25 * shared)

    @cached_property
    def family_number(self) -> Array:
        """Families numbered from 0, in the order of their first members."""
        _, firsts, number = np.unique(self.family, return_index=True, return_inverse=True)
        return np.argsort(np.argsort(firsts))[number]

    @cached_property
    def members(self) -> list[Array]:
        """For each size that families have, their members (families, size). Like families list alike."""
        size, born, identical = (_group_sizes(labels) for labels in (self.family, self.birth, self.mz_group))
        order = np.lexsort((self.mz_group, -identical, self.birth, -born, self.family_number))
        return [order[size[order] == each].reshape(-1, each) for each in np.unique(size)]

    @cached_property
    def pairs(self) -> Pairs:
        ends = [rows[:, np.transpose(np.triu_indices(rows.shape[1], 1))].reshape(-1, 2) for rows in self.members]
        a, b = np.sort(np.concatenate(ends), axis=1).T
        a, b = a[order := np.lexsort((b, a))], b[order]
        return Pairs(a, b, self.kinship(a, b), self.birth[a] == self.birth[b])

    @cached_property
    def family_kind(self) -> Array:
        """For each family: 2 with MZ twins, 1 with DZ twins only, 0 otherwise."""
        kind = np.zeros(self.family_number.max() + 1, int)
        np.maximum.at(kind, self.family_number[self.pairs.first], self.pairs.twins.astype(int) + self.pairs.mz)
        return kind

    def without_siblings(self) -> Array:
        """The mask of twins, and of one person from each family that has none."""
        kept = _group_sizes(self.birth) > 1
        firsts = np.unique(self.family_number, return_index=True)[1]
        kept[firsts[self.family_kind == 0]] = True
        return kept

    def contrast(self, twin_environment: bool, shared_environment: bool) -> list[tuple[float, Array]]:
        """h² as a weighted sum of the correlations of kinds of pair. With shared environment it is Falconer's."""
        pairs = self.pairs
        half = pairs.dz if twin_environment else pairs.kinship == 0.5
        if shared_environment:
            return [(2.0, pairs.mz), (-2.0, half)]
        information = max(pairs.mz.sum() + half.sum() / 4, 0.25)
        return [(float(pairs.mz.sum() / information), pairs.mz), (float(half.sum() / 2 / information), half)]

    def standard_error(self, twin_environment: bool, shared_environment: bool) -> float:
        """Of one voxel's h², where nobody resembles anybody."""
        groups = self.contrast(twin_environment, shared_environment)
        return float(np.sqrt(sum(weight**2 / max(kind.sum(), 1) for weight, kind in groups)))

    @cached_property
    def same_sex_twins(self) -> Array:
        """The numbers of one such pair from each birth: the MZ one, where triplets have one."""
        pairs = self.pairs
        eligible = np.flatnonzero(pairs.twins & (self.sex[pairs.first] == self.sex[pairs.second]))
        eligible = eligible[np.argsort(~pairs.mz[eligible], kind="stable")]
        return np.sort(eligible[np.unique(self.birth[pairs.first[eligible]], return_index=True)[1]])

    @property
    def has_labels_to_shuffle(self) -> bool:
        sex, mz = self.sex[self.pairs.first[self.same_sex_twins]], self.pairs.mz[self.same_sex_twins]
        return bool(set(sex[mz]) & set(sex[~mz]))

    def counts(self) -> dict[str, int]:
        pairs = self.pairs
        return {
            "n_families": len(self.family_kind),
            "n_mz_pairs": int(pairs.mz.sum()),
            "n_dz_pairs": int(pairs.dz.sum()),
            "n_sibling_pairs": int(pairs.siblings.sum()),
            "n_half_sibling_pairs": int(np.sum(pairs.kinship == 0.25)),
            "n_singletons": int(np.sum(_group_sizes(self.family) == 1)),
        }

    def loses_a_kind(self, gaps: Array) -> Array:
        """For (V, N) `gaps`, the voxels at which no MZ pair is whole, or no pair of DZ twins or siblings."""
        pairs, lost = self.pairs, np.zeros(len(gaps), bool)
        rows = np.flatnonzero(gaps.any(axis=1))
        whole = ~(gaps[rows][:, pairs.first] | gaps[rows][:, pairs.second])
        lost[rows] = ~(whole[:, pairs.mz].any(axis=1) & whole[:, pairs.kinship == 0.5].any(axis=1))
        return lost

    def limitation(self) -> str | None:
        """What these families cannot tell, and what they still can; None where they tell A from C."""
        pairs = self.pairs
        if not len(pairs.first):
            return "No two people share a family, so nothing can be estimated."
        still = (
            "so genes cannot be told from shared environment. `bsha estimate --model ae` still works, but "
            "counts all family resemblance as genetic: its h² is an upper bound."
        )
        if not pairs.mz.any():
            return f"There are no MZ pairs, {still}"
        return None if np.any(pairs.kinship == 0.5) else f"There are no DZ pairs or siblings, {still}"


def _group_sizes(labels: Array) -> Array:
    _, group, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return sizes[group]

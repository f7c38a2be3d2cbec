"""Preparing a GRM: relatives, eigenvectors and ancestry."""

import hashlib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from bsha_cli.cohort.matching import Cohort
from bsha_cli.common.arrays import Array
from bsha_cli.common.errors import InputError, number_of, some
from bsha_cli.declarations.settings import ProjectSettings
from bsha_cli.designs.unrelated.stats.projection import ancestry_components, diagonalise
from bsha_cli.formats import store
from bsha_cli.formats.grm import square_of
from bsha_cli.jobs import Job, digest
from bsha_cli.runtime import log
from bsha_cli.runtime.devices import fetch
from bsha_cli.stats.genetics.relatives import chance_sd, fewest_to_drop, related_pairs

# Above this, heavy tails make shuffling eigenvalues invalid, whatever counts as a relative.
_CLOSE = ProjectSettings().related_above
# By chance, entries of a genome-wide GRM have an SD under 0.01. Linkage gives them tails out to 7 SD.
_NOISY, _REACH_OF_CHANCE = 0.02, 7
_HISTOGRAM_EDGES = np.linspace(-0.2, 1.2, 281)


class Rotation(NamedTuple):
    """The projected GRM's `spectrum`, whose last `pcs` components are taken for ancestry, and its `key`."""

    cohort: Cohort
    key: str
    spectrum: store.Tree
    pcs: int


def rotate(job: Job[ProjectSettings], relations: store.Stored, cohort: Cohort) -> Rotation:
    library, settings, triangle = job.library, job.settings, relations.rows("triangle")
    grm = square_of(triangle, cohort.relation_rows)
    scale = _scale_of(job, grm, settings.raw)
    grm /= scale
    # With families kept, entries differ for good reason.
    noise = 0.0 if settings.raw or settings.keep_related else chance_sd(grm)
    if len(dropped := _relatives_to_drop(job, grm, cohort, settings, noise)):
        cohort = cohort.among(np.delete(np.arange(len(cohort)), dropped))
        grm = square_of(triangle, cohort.relation_rows)
        grm /= scale
    job.summary["relatedness"] = _histogram(grm)
    design = cohort.design.basis
    key = digest(
        relations.step.fingerprint,
        cohort.relation_rows,
        hashlib.sha256((design.round(9) + 0.0).tobytes()).hexdigest(),
        *([] if scale == 1 else [scale]),
    )
    spectrum = _earlier_spectrum(
        key, [*job.paths["reuse"], *sorted(job.out.parent.glob("*.h5"))]
    ) or job.checkpoints.load("spectrum")
    if spectrum is None:
        log.info(f"Diagonalising the GRM of {len(cohort):,} people.")
        grm = library.asarray(grm).astype(np.float64)
        eigenvalues, basis = diagonalise(grm, design)
        spectrum = {"eigenvalues": fetch(eigenvalues), "basis": fetch(basis.astype(np.float32))}
        if job.checkpoints.due("spectrum"):
            job.checkpoints.save("spectrum", spectrum)
    pcs = _count_pcs(job, spectrum["eigenvalues"], settings, relations.path, noise > _NOISY)
    return Rotation(cohort, key, spectrum, pcs)


def _scale_of(job: Job[ProjectSettings], grm: Array, raw: bool) -> float:
    """What the GRM must be divided by for h² to be a share of the variance."""
    if 0.75 < (diagonal := float(np.diagonal(grm).mean(dtype=np.float64))) < 1.33:
        return 1.0
    found = f"The GRM's diagonal averages {diagonal:.2f}, not 1, as in a kinship matrix or GEMMA's centred one"
    if raw:
        job.journal.caution(f"{found}. --raw leaves it so, and h² is on another scale.")
        return 1.0
    log.info(f"{found}, so the GRM is rescaled.")
    job.summary["grm_scale"] = diagonal
    return diagonal


def _relatives_to_drop(
    job: Job[ProjectSettings], grm: Array, cohort: Cohort, settings: ProjectSettings, noise: float
) -> Array:
    close, threshold = _CLOSE, settings.related_above
    pairs, closeness = related_pairs(grm, min(threshold, close))
    if noise > _NOISY and threshold == _CLOSE and np.any(closeness < _REACH_OF_CHANCE * noise):
        close = threshold = round(min(_REACH_OF_CHANCE * noise, 0.35), 2)
        job.journal.caution(
            f"The GRM's entries vary by {noise:.3f} by chance, as if it came from few SNPs or one chromosome. "
            f"So only pairs above {threshold:g} count as relatives, and more distant ones may be left in."
        )
    job.summary["related_above"] = threshold
    chosen = pairs[closeness > threshold]
    dropped = fewest_to_drop(
        chosen[: 0 if settings.keep_related else None], np.argsort(cohort.people.canonical_order())
    )
    if len(dropped) > len(cohort) / 10:
        raise InputError(
            f"{len(chosen):,} pairs are relatives (GRM above {threshold:g}), and leaving out one of each "
            f"would cost {len(dropped):,} of {len(cohort):,} people. Say --keep-related to keep them all (h² then "
            "includes shared environment), use `bsha families` for twins, or choose unrelated people yourself."
        )
    job.journal.lose(len(dropped), f"they have a relative in the study (GRM above {threshold:g})")
    if len(dropped):
        log.info(f"The relatives left out are {some(cohort.people.iid[dropped], 200)}.")
    remaining = int(np.sum(~np.isin(pairs, dropped).any(axis=1) & (closeness > close)))
    job.summary.update(n_related_pairs=len(chosen), n_related_pairs_kept=remaining)
    if remaining:
        job.journal.caution(
            f"{remaining:,} pairs of close relatives are kept, so h² may include shared environment. "
            "Permutation tests will shuffle people, which is slower."
        )
    return dropped


def _histogram(grm: Array) -> dict[str, list[float]]:
    """Of the entries off the diagonal."""
    low, width, bins = (_HISTOGRAM_EDGES[0], _HISTOGRAM_EDGES[1] - _HISTOGRAM_EDGES[0], len(_HISTOGRAM_EDGES) - 1)
    counts = np.zeros(bins, np.int64)
    for person, row in enumerate(grm):
        counts += np.bincount(np.clip((row[:person] - low) / width, 0, bins - 1).astype(np.intp), minlength=bins)
    first, last = np.flatnonzero(counts)[[0, -1]]
    return {"edges": _HISTOGRAM_EDGES[first : last + 2].round(4).tolist(), "counts": counts[first : last + 1].tolist()}


def _earlier_spectrum(key: str, candidates: list[Path]) -> store.Tree | None:
    """Eigenvectors depend on the GRM, the people and the covariates, so other images can share them."""
    for path in candidates:
        if store.kind_of(path) == "projected":
            with suppress(InputError), store.Stored(path, parts=True) as earlier:
                if earlier.file.attrs.get("spectrum_key") == key:
                    spectrum = earlier["spectrum"]
                    log.info(f"Reusing the eigenvectors in {path}.")
                    return spectrum
    return None


def _count_pcs(
    job: Job[ProjectSettings], eigenvalues: Array, settings: ProjectSettings, source: Path, few_snps: bool
) -> int:
    pcs = ancestry_components(eigenvalues, few_snps) if settings.pcs == "auto" else settings.pcs
    kept = eigenvalues[: max(len(eigenvalues) - pcs, 0)]
    if len(kept) < 4:
        raise InputError(
            f"Too few people are left for {pcs} ancestry components, so h² is not identifiable. Lower --pcs."
        )
    if kept.std() < 1e-4 * abs(kept.mean()):
        raise InputError(
            f"{source} is an identity matrix among these people, so h² is not identifiable. Use a full GRM."
        )
    if kept[0] < -0.1:
        job.journal.caution(f"The GRM has an eigenvalue of {kept[0]:.2f}, which is taken as 0. Was it thresholded?")
    log.info(f"Removed {number_of(pcs, 'ancestry components')} (--pcs {settings.pcs}).")
    job.summary["n_pcs"] = pcs
    job.summary["n_pcs_left"] = 0 if settings.pcs == "auto" else ancestry_components(kept, few_snps)
    return pcs

"""`bsha project`: match people, remove covariates, and leave each voxel ready for its likelihood."""

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from pathlib import Path

import numpy as np

from bsha_cli.arrays import Array, blocks
from bsha_cli.errors import InputError, UsageError, number_of
from bsha_cli.formats import store
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.people import People
from bsha_cli.formats.space import Space
from bsha_cli.parallel import imap, thread_count
from bsha_cli.progress import log, track
from bsha_cli.settings import ProjectSettings, Runtime
from bsha_cli.stats.precision import detectable_h2, twin_standard_error, unrelated_standard_error
from bsha_cli.stats.residuals import Residuals, residualise
from bsha_cli.stats.twins.correlations import check_siblings, pair_sums
from bsha_cli.stats.twins.pedigree import Pedigree
from bsha_cli.steps.cohort import Cohort
from bsha_cli.steps.families import describe
from bsha_cli.steps.job import Job
from bsha_cli.steps.needs import Sizes
from bsha_cli.steps.provenance import Paths, as_paths, digest
from bsha_cli.steps.rotation import Rotation, rotate

_ROWS_IN_CHUNK = 64
_WIDTH = 1024


def project(
    relations: PathLike,
    phenotypes: PathLike,
    out: PathLike,
    settings: ProjectSettings = ProjectSettings(),
    *,
    covariates: Paths = None,
    reuse: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Remove the covariates from every voxel and, with a GRM, rotate it into independent values."""
    with Job(
        "project", out, settings, runtime, relations=relations, phenotypes=phenotypes, covariates=covariates
    ) as job:
        related, traits = job.open(relations, "grm", "families"), job.open(phenotypes, "phenotypes")
        twins = related.kind == "families"
        check_settings(settings, twins)
        people = [People.from_tree(file["people"], file.path) for file in (related, traits)]
        cohort = Cohort.match(people[0], people[1], as_paths(covariates), settings, job.lose)
        job.require_room(Sizes(len(cohort), traits.rows("values").shape[1], twins=twins))
        tree: store.Tree
        if twins:
            cohort, tree = _prepare_families(job, related, cohort, settings)
            rotation = None
        else:
            rotation = rotate(job, related, cohort, settings, as_paths(reuse))
            cohort = rotation.cohort
            tree = {"design": rotation.design, "eigenvalues": np.maximum(rotation.eigenvalues[rotation.kept], 0)}
            tree["spectrum"] = {"eigenvalues": rotation.eigenvalues, "basis": rotation.basis}
        job.summary.update(n_samples=len(cohort), design="twins" if twins else "unrelated")
        tree |= {"people": cohort.people.tree(), "space": traits["space"]}
        pieces = _residuals(job, traits, cohort, tree["design"], rotation, settings.rank_normalize)
        _write(job, tree, rotation.key if rotation else "", pieces)
    return job.out


def check_settings(settings: ProjectSettings, twins: bool) -> None:
    if twins and settings.pcs not in ("auto", 0):
        raise UsageError("--pcs needs a GRM. For twins, give ancestry components among the --covariates.")
    if not twins and (settings.twins_only or settings.twin_environment != "auto"):
        raise UsageError("--twins-only and --twin-environment need `bsha families`, not a GRM.")


def merge(job: Job, parts: list[store.Stored]) -> None:
    first = parts[0]
    tree = {
        name: first[name]
        for name in ("design", "eigenvalues", "spectrum", "pedigree", "people", "space")
        if name in first
    }

    def pieces() -> Iterator[Residuals]:
        for part in parts:
            values, variances, ancestry = part.rows("values"), part["variances"], part["ancestry"]
            turn, m = None, values.shape[1]
            # Other nodes may have found eigenvectors with other signs, or mixed equal eigenvalues otherwise.
            if "spectrum" in tree and not np.array_equal(theirs := part["spectrum/basis"], tree["spectrum"]["basis"]):
                turn = theirs.T @ tree["spectrum"]["basis"]
                ancestry = ancestry @ turn[m:, m:]
            yield Residuals(part["usable"], values[:0], variances, part["diagonal"], ancestry)
            for block in blocks(values.shape[0], 1024):
                rows = values[block] if turn is None else values[block] @ turn[:m, :m]
                yield Residuals(np.empty(0, bool), rows, variances[:0], variances[:0], ancestry[:0])

    _write(job, tree, first.file.attrs["spectrum_key"], pieces())


def _prepare_families(
    job: Job, related: store.Stored, cohort: Cohort, settings: ProjectSettings
) -> tuple[Cohort, store.Tree]:
    pedigree = Pedigree(**related["pedigree"])[cohort.relation_rows]
    if settings.twins_only:
        kept = pedigree.without_siblings()
        job.lose(int(np.sum(~kept)), "they are siblings who are not twins (--twins-only)")
        cohort, pedigree = cohort.among(kept), pedigree[kept]
    log.info(f"The study has {describe(pedigree)}.")
    if limitation := pedigree.limitation():
        if not len(pedigree.pairs.first):
            raise InputError(f"Among the people who have every input: {limitation}")
        job.caution(limitation)
    job.summary.update(pedigree.counts())
    design, job.summary["covariates"] = cohort.design()
    return cohort, {"design": design, "pedigree": pedigree.tree()}


def _residuals(
    job: Job, traits: store.Stored, cohort: Cohort, design: Array, rotation: Rotation | None, rank_normalize: bool
) -> Iterator[Residuals]:
    """This part's voxels, block by block."""
    values = traits.rows("values")
    spare = job.spare_memory(Sizes(len(cohort), values.shape[1], twins=rotation is None))
    width = _WIDTH if spare > 40 * _WIDTH * values.shape[0] * thread_count() else 128
    mine = job.runtime.my_range(-(-values.shape[1] // _WIDTH))  # whole blocks, which round as a whole run's do
    start, stop = mine.start * _WIDTH, min(mine.stop * _WIDTH, values.shape[1])
    everyone = np.array_equal(cohort.trait_rows, np.arange(values.shape[0]))

    signs = digest(rotation.basis[0]) if rotation else ""  # a rerun elsewhere may find other eigenvectors

    def compute(block: slice) -> Residuals:
        def fresh() -> store.Tree:
            read = values[:, block]
            read = read if everyone else read[cohort.trait_rows]
            if rotation:
                return vars(rotation.residualise(read, rank_normalize))
            return vars(residualise(read, design, None, rank_normalize))

        return Residuals(**job.checkpoints.keep(f"voxels{block.start}-{block.stop}{signs}", fresh))

    pieces = blocks(stop, width, start) or [slice(0, 0)]
    return track(imap(compute, pieces), "Projecting", len(pieces))


def _write(job: Job, tree: store.Tree, key: str, pieces: Iterable[Residuals]) -> None:
    pedigree = Pedigree(**tree["pedigree"]) if "pedigree" in tree else None
    by_voxel: dict[str, list[Array]] = {"usable": [], "variances": [], "diagonal": [], "ancestry": []}
    done = 0
    sums = np.zeros((2, len(pedigree.pairs.first) if pedigree else 0))
    with job.write() as file:
        for piece in pieces:
            if "values" not in file:
                shape = (len(tree["space"]["places"]), piece.values.shape[1])
                values = store.create_matrix(file, "values", shape, piece.values.dtype, (_ROWS_IN_CHUNK, shape[1]))
            values[done : done + len(piece.values)] = piece.values
            done += len(piece.values)
            for name, found in by_voxel.items():
                found.append(getattr(piece, name))
            if pedigree and pedigree.pairs.siblings.any():
                sums += pair_sums(piece.values, pedigree)
        values.resize(done, axis=0)
        tree |= {name: np.concatenate(found) for name, found in by_voxel.items()}
        if not job.runtime.part:
            if not done:
                raise InputError("No voxel or trait is left: each is constant, NaN, or explained by the covariates.")
            space = Space.from_tree(tree["space"]).subset(tree["usable"])
            tree["space"] = space.tree()
            if pedigree:
                _check_siblings(job, pedigree, sums)
            _tell_precision(job, tree, pedigree, space.unit)
        file.attrs["spectrum_key"] = key
        store.write_tree(file, tree)


def _check_siblings(job: Job, pedigree: Pedigree, sums: Array) -> None:
    """Pooling siblings with DZ twins would turn an environment that only twins share into h²."""
    assert isinstance(job.settings, ProjectSettings)
    wish = job.settings.twin_environment
    check = check_siblings(sums, pedigree) if pedigree.pairs.siblings.any() else None
    own = check is not None and (wish == "on" or (wish == "auto" and check.p < 0.05))
    job.summary["twin_share"] = check.twin_share if check and own else None
    if check:
        job.summary["sibling_check"] = asdict(check)
        found = f"DZ twins correlate at {check.r_dz:.3f} and siblings at {check.r_siblings:.3f} (p = {check.p:.2g})"
        log.info(f"{found}, so {'twins get an environment of their own' if own else 'the two are pooled'}.")
    elif wish == "on":
        raise InputError("--twin-environment on needs MZ pairs, DZ pairs and siblings, and this study lacks some.")
    elif pedigree.pairs.siblings.any() and pedigree.pairs.mz.any() and not pedigree.pairs.dz.any():
        job.caution("With siblings but no DZ twins, any environment that only twins share is counted as h².")


def _tell_precision(job: Job, tree: store.Tree, pedigree: Pedigree | None, unit: str) -> None:
    if pedigree:
        se = twin_standard_error(pedigree, job.summary["twin_share"] is not None, not pedigree.limitation())
    else:
        se = unrelated_standard_error(tree["eigenvalues"])
    people, voxels = job.summary["n_samples"], len(tree["variances"])
    alone, corrected = detectable_h2(se), detectable_h2(se, voxels)
    job.summary.update(n_voxels=voxels, n_voxels_left_out=len(tree["usable"]) - voxels, standard_error=se)
    job.summary.update(detectable_h2=alone, detectable_h2_corrected=corrected)
    left_out = f" ({lost:,} left out as constant or NaN)" if (lost := job.summary["n_voxels_left_out"]) else ""
    log.info(f"The analysis has {people:,} people and {number_of(voxels, unit)}{left_out}.")
    log.info(f"The standard error of a single h² is {se:.2g}. {detection_limit(job.summary)}")
    if se > 0.5 or people < 50:
        job.caution(f"With {people:,} people the standard error of a single h² is {se:.2g}, so it says very little.")


def detection_limit(summary: store.Tree) -> str:
    alone, corrected = summary["detectable_h2"], summary["detectable_h2_corrected"]
    text = f"The smallest h² detectable with 80% power is {alone:.2g}"
    if corrected > alone:
        text += f" in one chosen test, and {corrected:.2g} once corrected for all"
    beyond = " As h² cannot pass 1, only a wide patch could be found." * (corrected > max(alone, 1))
    return f"{text}.{beyond}"

"""`bsha project`: match people, clean the data, remove covariates, and leave each voxel ready for its likelihood."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path

import numpy as np

from bsha_cli.arrays import Array, Rows, blocks
from bsha_cli.errors import InputError, UsageError, number_of
from bsha_cli.formats import store
from bsha_cli.formats.files import PathLike
from bsha_cli.formats.lists import listed
from bsha_cli.formats.people import People
from bsha_cli.formats.space import Space
from bsha_cli.parallel import imap, thread_count
from bsha_cli.progress import log, track
from bsha_cli.settings import ProjectSettings, Runtime
from bsha_cli.stats.cleaning.voxels import Cleaner
from bsha_cli.stats.precision import detectable_h2, twin_standard_error, unrelated_standard_error
from bsha_cli.stats.residuals import residualise
from bsha_cli.stats.twins.correlations import check_siblings, pair_sums
from bsha_cli.stats.twins.pedigree import Pedigree
from bsha_cli.steps.cohort import Cohort
from bsha_cli.steps.families import describe
from bsha_cli.steps.job import Job
from bsha_cli.steps.needs import Sizes
from bsha_cli.steps.provenance import Paths, as_paths, digest
from bsha_cli.steps.quality import Survey, tell_cleaning
from bsha_cli.steps.rotation import Rotation, rotate

_ROWS_IN_CHUNK = 64
_WIDTH = 1024
_SHARED = ("design", "eigenvalues", "spectrum", "pedigree", "people", "space", "quality")
# A piece of the output holds `values` and these, as docs/files.md describes them.
_BY_VOXEL = ("usable", "mean", "sd", "count", "variances", "diagonal", "ancestry", "piled", "rescaled", "gaps")
Piece = dict[str, Array]


def project(
    relations: PathLike,
    phenotypes: PathLike,
    out: PathLike,
    settings: ProjectSettings = ProjectSettings(),
    *,
    covariates: Paths = None,
    keep: PathLike | None = None,
    remove: PathLike | None = None,
    reuse: PathLike | None = None,
    runtime: Runtime = Runtime(),
) -> Path:
    """Leave out failed scans, clean every voxel, remove the covariates and, with a GRM, rotate the values."""
    paths = {"relations": relations, "phenotypes": phenotypes, "covariates": covariates, "keep": keep, "remove": remove}
    with Job("project", out, settings, runtime, **paths, reuse=reuse) as job:
        related, traits = job.open(relations, "grm", "families"), job.open(phenotypes, "phenotypes")
        twins, space, values = related.kind == "families", Space.from_tree(traits["space"]), traits.rows("values")
        check_settings(settings, twins, bool(as_paths(covariates) or keep or remove))
        if twins and (reuse or runtime.device != "cpu"):
            raise UsageError(f"{'--reuse' if reuse else '--device'} would have no effect, as families have no GRM.")
        known, measured = (People.from_tree(file["people"], file.path) for file in (related, traits))
        job.hide_file_names([*known.iid, *measured.iid])
        lists = listed(known, keep, remove, settings.id_column, job.caution)
        cohort = Cohort.match(known, measured, as_paths(covariates), lists, settings, job.lose, job.caution)
        job.require_room(Sizes(len(cohort), len(space), twins=twins, covariates=cohort.width))
        cohort.tell_covariates()
        survey = Survey.of(values, space, cohort)
        cohort, rotation, pedigree = survey.without_failed(job, settings), None, None
        tree: store.Tree
        if twins:
            cohort, pedigree = _prepare_families(job, related, cohort, settings)
            tree = {"pedigree": pedigree.tree()}
        else:
            rotation = rotate(job, related, cohort, settings, as_paths(reuse))
            cohort = rotation.cohort
            tree = {"eigenvalues": np.maximum(rotation.eigenvalues[rotation.kept], 0)}
            tree["spectrum"] = {"eigenvalues": rotation.eigenvalues, "basis": rotation.basis}
        job.summary.update(n_samples=len(cohort), design="twins" if twins else "unrelated")
        job.summary["covariates"] = cohort.design.terms
        tree |= {"design": cohort.design.basis, "people": cohort.people.tree(), "space": space.tree()}
        tree["quality"] = survey.tree(cohort) | {"places": space.places}
        pieces = _pieces(job, values, cohort, survey.cleaner(job, cohort, settings), rotation, pedigree)
        _write(job, tree, rotation.key if rotation else "", pieces)
    return job.out


def check_settings(settings: ProjectSettings, twins: bool, has_tables: bool) -> None:
    if not has_tables:
        settings.refuse_unused("id_column", because="no table is given")
    if twins:
        settings.refuse_unused("related_above", because="families have no GRM")
    if settings.raw:
        settings.refuse_unused("keep_failed", because="--raw keeps every scan")
    if settings.twins_only:
        settings.refuse_unused("twin_environment", because="--twins-only leaves no siblings")
    if twins and settings.pcs not in ("auto", 0):
        raise UsageError("--pcs needs a GRM. For twins, give ancestry components as covariates.")
    if not twins and (settings.twins_only or settings.twin_environment != "auto"):
        raise UsageError("--twins-only and --twin-environment need `bsha families`, not a GRM.")


def merge(job: Job, parts: list[store.Stored]) -> None:
    first = parts[0]
    tree = {name: first[name] for name in _SHARED if name in first}

    def pieces() -> Iterator[Piece]:
        for part in parts:
            piece, values = {name: part[name] for name in _BY_VOXEL if name in part}, part.rows("values")
            turn, m = None, values.shape[1]
            # Other nodes may have found eigenvectors with other signs, or mixed equal eigenvalues otherwise.
            if "spectrum" in tree and not np.array_equal(theirs := part["spectrum/basis"], tree["spectrum"]["basis"]):
                turn = theirs.T @ tree["spectrum"]["basis"]
                piece["ancestry"] = piece["ancestry"] @ turn[m:, m:]
            yield piece | {"values": values[:0]}
            for block in blocks(values.shape[0], 1024):
                yield {"values": values[block] if turn is None else values[block] @ turn[:m, :m]}

    _write(job, tree, first.file.attrs["spectrum_key"], pieces())


def _prepare_families(
    job: Job, related: store.Stored, cohort: Cohort, settings: ProjectSettings
) -> tuple[Cohort, Pedigree]:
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
    return cohort, pedigree


def _pieces(
    job: Job, values: Rows, cohort: Cohort, cleaner: Cleaner, rotation: Rotation | None, pedigree: Pedigree | None
) -> Iterator[Piece]:
    """This part's voxels, block by block."""
    spare = job.spare_memory(Sizes(len(cohort), values.shape[1], twins=rotation is None, covariates=cohort.width))
    width = _WIDTH if spare > 60 * _WIDTH * values.shape[0] * thread_count() else 128
    mine = job.runtime.my_range(-(-values.shape[1] // _WIDTH))  # whole blocks, which round as a whole run's do
    start, stop = mine.start * _WIDTH, min(mine.stop * _WIDTH, values.shape[1])
    everyone = np.array_equal(cohort.trait_rows, np.arange(values.shape[0]))
    signs = digest(rotation.basis[0]) if rotation else ""  # a rerun elsewhere may find other eigenvectors

    def compute(block: slice) -> Piece:
        read = values[:, block]
        return _piece(read if everyone else read[cohort.trait_rows], cleaner, rotation, pedigree)

    def kept(block: slice) -> Piece:
        return job.checkpoints.keep(f"voxels{block.start}-{block.stop}{signs}", partial(compute, block))

    pieces = blocks(stop, width, start) or [slice(0, 0)]
    return track(imap(kept, pieces), "Projecting", len(pieces))


def _piece(traits: Array, cleaner: Cleaner, rotation: Rotation | None, pedigree: Pedigree | None) -> Piece:
    cleaned = cleaner(traits)
    gaps, gapped = cleaned.gaps, cleaned.count[cleaned.usable] < len(traits)
    if pedigree and not pedigree.limitation():
        cleaned.values[pedigree.loses_a_kind(gaps)] = 0  # which leaves them out
    if rotation:
        residuals = rotation.residualise(cleaned.values, gaps if gapped.any() else None)
    else:
        residuals = residualise(cleaned.values, cleaner.design, gaps if gapped.any() else None)
        residuals.values[(residuals.values == 0) & ~gaps[residuals.usable]] = 1e-15  # as 0 marks a gap
    kept, usable = residuals.usable, cleaned.usable.copy()
    usable[cleaned.usable] = kept
    return {
        **vars(residuals),
        **{"usable": usable, "mean": cleaned.mean, "sd": cleaned.sd, "count": cleaned.count},
        **{"piled": cleaned.piled[kept], "rescaled": cleaned.rescaled[kept]},
        "variances": residuals.variances * cleaned.unit[kept] ** 2,
        "gaps": np.packbits(gaps[kept & gapped], axis=1),
    }


def _write(job: Job, tree: store.Tree, key: str, pieces: Iterable[Piece]) -> None:
    assert isinstance(job.settings, ProjectSettings)
    pedigree = Pedigree(**tree["pedigree"]) if "pedigree" in tree else None
    by_voxel: dict[str, list[Array]] = defaultdict(list)
    done = 0
    sums = np.zeros((2, len(pedigree.pairs.first) if pedigree else 0))
    with job.write() as file:
        for piece in pieces:
            rows = piece.pop("values")
            if "values" not in file:
                shape = (len(tree["space"]["places"]), rows.shape[1])
                values = store.create_matrix(file, "values", shape, rows.dtype, (_ROWS_IN_CHUNK, shape[1]))
            values[done : done + len(rows)] = rows
            done += len(rows)
            for name, found in piece.items():
                by_voxel[name].append(found)
            if pedigree and pedigree.pairs.siblings.any():
                sums += pair_sums(rows, pedigree)
        values.resize(done, axis=0)
        tree |= {name: np.concatenate(found) for name, found in by_voxel.items()}
        if not job.runtime.part:
            if not done:
                raise InputError(
                    "No voxel or trait is left: each is constant, lacked by too many people, or explained by the "
                    "covariates. Check the images against the mask, and the covariates."
                )
            whole = Space.from_tree(tree["space"])
            tree["space"] = whole.subset(tree["usable"]).tree()
            if "quality" in tree:  # parts of format version 1 have none
                tell_cleaning(job, tree, whole, job.settings)
            if pedigree:
                _check_siblings(job, pedigree, sums)
            _tell_precision(job, tree, pedigree, whole.unit)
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
    log.info(f"The analysis has {people:,} people and {number_of(voxels, unit)}.")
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

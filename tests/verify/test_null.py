"""Where nothing is heritable, at most 5% of studies find anything."""

from functools import cache

import nibabel as nib
import numpy as np
import pytest

from bsha_cli.formats.grm import square_of
from bsha_cli.settings import SamplerSettings
from bsha_cli.simulate.anatomy import anatomy_of, cube
from bsha_cli.simulate.noise import fields
from bsha_cli.simulate.twins import twin_pedigree, twin_study
from bsha_cli.simulate.unrelated import genotype_blocks, grm_of
from bsha_cli.stats.genetics.relatives import fewest_to_drop, related_pairs
from bsha_cli.stats.permutation import CORRECTIONS, FamilyWiseTests, generators
from bsha_cli.stats.pvalues import SIGNIFICANT
from bsha_cli.stats.residuals import orthonormal_design, residualise
from bsha_cli.stats.sampler.run import Sampler
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.spatial.graph import mesh_edges
from bsha_cli.stats.unrelated.projection import ancestry_components, diagonal_weights, diagonalise, hides_individuals
from bsha_cli.stats.unrelated.study import UnrelatedStudy
from tests import studies

pytestmark = pytest.mark.verify
CUBE = cube(20, 2)


def rotation(grm, keep_related=False):
    """What `project` does by default: the people kept, the design, the eigenvalues and the basis."""
    pairs, _ = related_pairs(grm, 0.125)
    kept = np.delete(np.arange(len(grm)), [] if keep_related else fewest_to_drop(pairs, np.arange(len(grm))))
    design, _ = orthonormal_design(np.empty((len(kept), 0)))
    eigenvalues, basis = diagonalise(grm[np.ix_(kept, kept)], design)
    bulk = len(eigenvalues) - ancestry_components(eigenvalues)
    return kept, np.hstack([design, basis[:, bulk:]]), eigenvalues[:bulk].clip(0), basis.astype(np.float32)


def projected(images, rotated, by_people=False):
    kept, design, eigenvalues, basis = rotated
    bulk = basis[:, : len(eigenvalues)]
    weights = diagonal_weights(eigenvalues, bulk)
    residuals = residualise(images[kept], design, bulk, False, weights, design.shape[1] - 1)
    by_people = by_people or not hides_individuals(weights)
    return UnrelatedStudy(
        residuals.values, eigenvalues, basis if by_people else None, residuals.diagonal, residuals.ancestry
    )


@cache
def european_grm(data):
    return square_of(np.fromfile(data / "geno_eur/plink19.grm.bin", "<f4"), np.arange(379)).astype(float)


@cache
def real_images(data, name):
    if name == "thalamus":
        file = np.load(data / "images/sudmex_thalamus_138subj.npz")
        region, none = np.zeros(len(file["vertices_sub001"]), int), np.empty((0, 2), int)
        return file["thickness"], Anatomy(region, mesh_edges(file["faces"]), file["vertices_sub001"], 1, none, 2)
    stack = nib.load(data / "images/wager2008_con_30subj.nii.gz").get_fdata(dtype=np.float32)
    mask = np.isfinite(stack).all(axis=-1) & (np.ptp(stack, axis=-1) > 0)
    return stack[mask].T.copy(), anatomy_of(mask.astype(int))


def null_studies(data, kind, count, ancestry=0.0):
    """Studies with no heritability on the real genotypes. Ancestry is a random mix of the first three components."""
    grm = european_grm(data)
    whole, components = rotation(grm), np.linalg.eigh(grm)[1][:, -3:] * np.sqrt(len(grm))
    for seed in range(count):
        rng = np.random.default_rng([seed, count])
        if isinstance(kind, str):
            images, anatomy = real_images(data, kind)
            people = rng.choice(len(grm), len(images), replace=False)
        else:
            images, anatomy, people = (fields(len(grm), CUBE > 0, kind, rng), anatomy_of(CUBE), np.arange(len(grm)))
        mix = rng.normal(size=3) if seed % 2 else np.eye(3)[-1]
        effect = components[people] @ mix / np.linalg.norm(mix) * np.sqrt(ancestry / (1 - ancestry))
        images = images + np.outer(effect, images.std(axis=0)).astype(np.float32)
        yield (projected(images, rotation(grm[np.ix_(people, people)]) if isinstance(kind, str) else whole), anatomy)


def assert_sampler_selects_nothing(label, cases):
    selected = [
        np.any(
            Sampler(study, anatomy, SamplerSettings(seed=seed, iterations=600, burn_in=200)).run()[1].maps["pip"] > 0.5
        )
        for seed, (study, anatomy) in enumerate(cases)
    ]
    print(f"{label}: {np.mean(selected):.1%} of {len(selected)} studies select a voxel")
    assert sum(selected) <= studies.most_rejections(len(selected))


def assert_tests_hold_their_level(label, cases):
    rejected = []
    for seed, (study, anatomy) in enumerate(cases):
        tests = FamilyWiseTests(study.scores([None])[0], anatomy.graph, 0.01)
        maps = tests.maps(*tests.tally(study.scores(generators(seed, range(59)))))
        rejected.append([maps[name].max() >= SIGNIFICANT for name in CORRECTIONS])
    print(f"{label}: voxel, size, mass, TFCE reject in {100 * np.mean(rejected, axis=0)}% of {len(rejected)} studies")
    assert np.sum(rejected, axis=0).max() <= studies.most_rejections(len(rejected))


@pytest.mark.parametrize(("kind", "ancestry"), [(2, 0), (3, 0), (4, 0), (3, 0.02), ("wager", 0), ("wager", 0.02)])
def test_the_sampler_invents_nothing(data, kind, ancestry):
    assert_sampler_selects_nothing(f"{kind}, ancestry {ancestry}", null_studies(data, kind, 200, ancestry))


def test_family_wise_tests_hold_on_heavy_tails_just_large_enough_to_shuffle_eigenvalues(data):
    grm = european_grm(data)

    def cases():
        for seed in range(400):
            rng = np.random.default_rng(seed)
            people = rng.choice(len(grm), 230, replace=False)
            images = np.sinh(fields(230, CUBE > 0, 3, rng)) * np.exp(0.3 * rng.standard_normal((230, 1), np.float32))
            yield projected(images, rotation(grm[np.ix_(people, people)])), anatomy_of(CUBE)

    assert_tests_hold_their_level("230 people, heavy tails", cases())


@pytest.mark.parametrize("kind", [3, "wager", "thalamus"])
def test_family_wise_tests_hold(data, kind):
    assert_tests_hold_their_level(kind, null_studies(data, kind, 400))


def test_family_wise_tests_hold_with_duplicates_and_unequal_variances():
    labels = cube(12, 2)

    def cases():
        for seed in range(400):
            rng = np.random.default_rng(seed)
            calls = np.vstack(list(genotype_blocks(120, 2000, 0, rng)))
            calls[:, : 2 + seed % 12] = calls[:, -2 - seed % 12 :]
            images = np.sinh(fields(120, labels > 0, 3, rng)) * rng.choice(np.float32([1, 1, 2, 3]), (120, 1))
            yield (
                projected(images, rotation(grm_of([calls], 120), keep_related=True), by_people=True),
                anatomy_of(labels),
            )

    assert_tests_hold_their_level("relatives kept", cases())


def null_twins(count, c2, pairs):
    for seed in range(count):
        study, truth = studies.twin_study([seed, count], pairs, side=16, heavy_tails=True, truth="null", c2=c2, fwhm=3)
        yield study, truth.anatomy


@pytest.mark.parametrize("c2", [0, 0.4])
def test_twins_family_wise_tests_hold(c2):
    assert_tests_hold_their_level(f"twins, c² {c2}", null_twins(400, c2, (16, 25)))


@pytest.mark.parametrize("c2", [0, 0.4])
def test_twins_sampler_invents_nothing(c2):
    assert_sampler_selects_nothing(f"twins, c² {c2}", null_twins(200, c2, (60, 40)))


def test_twins_family_wise_tests_hold_on_real_images(data):
    images, anatomy = real_images(data, "thalamus")
    pedigree = twin_pedigree(25, 25, siblings=20, singletons=18)
    cases = ((twin_study(np.random.default_rng(seed).permutation(images), pedigree), anatomy) for seed in range(400))
    assert_tests_hold_their_level("twins, thalamus", cases)

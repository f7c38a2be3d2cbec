"""Where nothing is heritable, at most 5% of studies find anything. Each study goes through the real steps."""

import nibabel as nib
import numpy as np
import pytest

from bsha_cli import api
from bsha_cli.designs.unrelated.simulation import genotype_blocks, grm_of
from bsha_cli.simulate import scanning
from bsha_cli.simulate.noise import fields
from bsha_cli.stats.permutation import CORRECTIONS
from tests import studies, surfaces
from tests.commands import save_volume
from tests.lab import ONE_THREAD, Lab, analyse, european_grm, finds_anything, spoil, structured_grm

pytestmark = pytest.mark.verify
CUBE = (16, 16, 16)
MESSES = ("skewed", "bad scans", "sites", "factors")


def assert_level(label, names, found):
    rates = ", ".join(f"{name} {rate:.1%}" for name, rate in zip(names, np.mean(found, axis=0), strict=True))
    print(f"{label}, of {len(found)} studies: {rates}")
    assert np.sum(found, axis=0).max() <= studies.most_rejections(len(found))


def messy_images(lab, mess, covariates, seed, rng):
    values = lab.values(0.0, rng, 1 + seed % 3, 0.35 if mess == "factors" else 0.1, c2=0.4 * (seed % 2))
    images = lab.scanned(values, covariates, rng, sites=mess == "sites")
    if mess == "skewed":
        half = images.shape[1] // 2
        images[:, :half] = scanning.log_normal(images[:, :half] - images[:, :half].mean(axis=0))
        images[:, half:] = scanning.mostly_zero(images[:, half:])
    elif mess == "bad scans":
        first = None if lab.grm is None else lab.grm.diagonal().argmax()
        spoil(lab, images, rng.choice(scanning.FAULTS, rng.integers(1, len(lab) // 50 + 1)), rng, first)
    return images


def assert_nothing_found(label, lab, mess, series, comparisons, **settings):
    """In 200 studies of one `series` of seeds. `compare` is slow, and takes only the first few."""
    methods, found, compared = ("reml", "smooth", "sample", "permute"), [], []
    for seed in range(200):
        rng = np.random.default_rng([series, MESSES.index(mess), seed])
        covariates = lab.covariates(rng)
        lab.project(messy_images(lab, mess, covariates, seed, rng), covariates, **settings)
        found.append([finds_anything(method, seed) for method in methods])
        compared += [[finds_anything("compare", seed)]] if seed < comparisons else []
    assert_level(label, methods, found)
    assert_level(label, ["compare"], compared)


@pytest.mark.parametrize("mess", MESSES)
@pytest.mark.parametrize("design", ["unrelated", "twins"])
def test_messy_studies_find_nothing(data, design, mess):
    """Sites follow the ancestry of three populations. Other studies of unrelated people have the real genotypes."""
    grm = None if design == "twins" else structured_grm() if mess == "sites" else european_grm(data)
    assert_nothing_found(f"{design}, {mess}", Lab((8, 8, 8), grm, pedigree=(100, 100, 30, 10)), mess, 31, 100)


def assert_tests_hold(label, projections):
    """Each of `projections` leaves a projected.h5."""
    found = []
    for seed, _ in enumerate(projections):
        significant = api.info(analyse("permute", seed))["n_significant"]
        found.append([finds_anything("sample", seed), *(significant[name] > 0 for name in CORRECTIONS)])
    assert_level(label, ("sample", *CORRECTIONS), found)


@pytest.mark.parametrize(("fwhm", "ancestry"), [(2, 0), (4, 0), (3, 0.02)])
def test_smooth_noise_and_ancestry(data, fwhm, ancestry):
    """Ancestry is a random mix of the first three components."""
    lab = Lab(CUBE, european_grm(data))

    def project(seed):
        rng = np.random.default_rng([32, fwhm, seed])
        mix = rng.normal(size=3) if seed % 2 else np.eye(3)[-1]
        effect = lab.spectrum[1][:, -3:] @ mix / np.linalg.norm(mix) * np.sqrt(len(lab) * ancestry / (1 - ancestry))
        lab.project(fields(len(lab), lab.mask, fwhm, rng) + effect[:, None].astype(np.float32))

    assert_tests_hold(f"FWHM {fwhm}, ancestry {ancestry}", map(project, range(200)))


def gather_real_images(data, name):
    """As the phenotypes of the people of ids.txt."""
    if name == "thalamus":
        file = np.load(data / "images/sudmex_thalamus_138subj.npz")
        surfaces.save_mesh("mesh.surf.gii", file["vertices_sub001"], file["faces"].astype(np.int32))
        surfaces.save_gifti(stack := "stack.func.gii", *file["thickness"].astype(np.float32))
        api.atlas("atlas.h5", mesh="mesh.surf.gii", **ONE_THREAD)
    else:
        image = nib.load(stack := data / "images/wager2008_con_30subj.nii.gz")
        api.atlas("atlas.h5", mask=save_volume("all.nii", np.ones(image.shape[:3], "u1"), image.affine), **ONE_THREAD)
    api.phenotypes("phenotypes.h5", atlas="atlas.h5", stack=stack, ids="ids.txt", **ONE_THREAD)


@pytest.mark.parametrize(
    ("name", "people", "twins"), [("wager", 30, False), ("thalamus", 138, False), ("thalamus", 138, True)]
)
def test_real_images_paired_at_random(data, name, people, twins):
    grm = european_grm(data)
    lab = Lab((1, 1, 1), None if twins else grm[:people, :people], pedigree=(25, 25, 20, 18))
    gather_real_images(data, name)

    def project(seed):
        chosen = np.random.default_rng([33, seed]).permutation(people if twins else len(grm))[:people]
        lab.relate_families(chosen) if twins else lab.relate(grm[np.ix_(chosen, chosen)])
        lab.project(**({"keep_related": True} if name == "wager" else {}))

    assert_tests_hold(f"{name}, {'twins' if twins else 'unrelated'}", map(project, range(200)))


def heavy_tailed(values, rng, sd=0.3):
    """Within each image, and from person to person."""
    return np.sinh(values) * np.exp(sd * rng.standard_normal((len(values), 1), np.float32))


def test_raw_heavy_tails_just_large_enough_to_shuffle_eigenvalues(data):
    grm = european_grm(data)
    lab = Lab(CUBE, grm[:230, :230])

    def project(seed):
        rng = np.random.default_rng([34, seed])
        chosen = rng.choice(len(grm), 230, replace=False)
        lab.relate(grm[np.ix_(chosen, chosen)])
        lab.project(heavy_tailed(fields(230, lab.mask, 3, rng), rng), raw=True)

    assert_tests_hold("--raw, 230 people, heavy tails", map(project, range(200)))


def test_raw_duplicates_kept_and_unequal_variances():
    lab = Lab((12, 12, 12), np.eye(120))

    def project(seed):
        rng = np.random.default_rng([35, seed])
        calls = np.vstack(list(genotype_blocks(120, 2000, 0, rng)))
        calls[:, : 2 + seed % 12] = calls[:, -2 - seed % 12 :]
        lab.relate(grm_of([calls], 120))
        images = np.sinh(fields(120, lab.mask, 3, rng)) * rng.choice(np.float32([1, 1, 2, 3]), (120, 1))
        lab.project(images, raw=True, keep_related=True)

    assert_tests_hold("--raw, duplicates kept", map(project, range(200)))


@pytest.mark.parametrize("c2", [0, 0.4])
def test_raw_twins_with_heavy_tails(c2):
    lab = Lab(CUBE, pedigree=(16, 25, 0, 0))

    def project(seed):
        rng = np.random.default_rng([36, seed])
        lab.project(heavy_tailed(lab.values(0.0, rng, 3, 0, c2), rng, 0.4), raw=True)

    assert_tests_hold(f"--raw, twins, heavy tails, c² {c2}", map(project, range(200)))

"""The studies that the speed benchmarks share. Each is written once into a work folder."""

import argparse
import shlex
import sys
from pathlib import Path

import nibabel as nib
import numpy as np

from benchmarks.common import timed
from bsha_cli.designs.unrelated.simulation import genotype_blocks
from bsha_cli.formats.plink import write_bed

PEOPLE, SNPS, VOXELS = 745, 421_823, 145_000
_BRAIN = "--voxel-size 2 --truth dense --h2 0.3 --fwhm 2"
# Runs of nine linked SNPs give ADNI's standard error of about 0.4.
_SIMULATED = {
    "tiny": "--people 200 --snps 2000 --shape cube --side 16 --patch-size 40 --fwhm 2",
    "adni": f"--people {PEOPLE} --snps {SNPS} --linkage 9 --missing 0.002 {_BRAIN}",
    "adni-lifelike": f"--people {PEOPLE} --snps 47000 --lifelike {_BRAIN}",
    "twins": f"--design twins --mz-pairs 16 --dz-pairs 25 --singletons 29 --c2 0.1 {_BRAIN}",
    **{
        f"twins{people}": f"--design twins --mz-pairs {people // 6} --dz-pairs {people // 4} --siblings {people // 6} "
        "--shape cube --side 20 --h2 0.5 --c2 0.2"
        for people in (1200, 12_000)
    },
}


def arguments(description, choices):
    """The work folder, and which of `choices` to run."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work", type=Path, help="a folder for up to 30 GB of simulated studies, kept for reruns")
    parser.add_argument("--only", nargs="+", choices=choices, default=choices)
    given = parser.parse_args()
    return given.work.absolute(), given.only


def bsha(command, folder):
    """Run a command in a study's folder; returns its cost."""
    return timed(sys.executable, "-m", "bsha_cli", *shlex.split(command), cwd=folder)


def study(work, name):
    """The folder of a study, whose analysis.nii.gz masks it to at most VOXELS."""
    folder = work / name
    if not (folder / "analysis.nii.gz").exists():
        folder.mkdir(parents=True, exist_ok=True)
        if name == "tenfold":
            _ten_times_the_people(study(work, "adni"), folder)
        else:
            cost = bsha(f"simulate {_SIMULATED[name]} -o .", folder)
            print(f"Simulating {name} takes {cost.wall:.1f} s and {cost.gigabytes:.1f} GB.")
        image = nib.load(folder / "mask.nii.gz")
        voxels = np.argwhere(image.get_fdata())
        shell = voxels[np.argsort(-np.linalg.norm((voxels - voxels.mean(axis=0)) / voxels.std(axis=0), axis=1))]
        mask = np.zeros(image.shape, np.uint8)
        mask[tuple(shell[:VOXELS].T)] = 1
        nib.Nifti1Image(mask, image.affine).to_filename(folder / "analysis.nii.gz")
    return folder


def _ten_times_the_people(adni, folder):
    """New genotypes, with each image linked to ten of them. So nothing is heritable."""
    ids, images = [f"p{number}" for number in range(10 * PEOPLE)], sorted(adni.glob("images/*"))
    write_bed(folder / "genotypes", ids, genotype_blocks(len(ids), SNPS, 0, np.random.default_rng(0), 9))
    (folder / "images").mkdir()
    for number, name in enumerate(ids):
        (folder / f"images/{name}.nii.gz").symlink_to(images[number % PEOPLE])
    rows = (f"{name}\t{20 + number % 61}\t{'MF'[number % 2]}\n" for number, name in enumerate(ids))
    (folder / "covariates.tsv").write_text("id\tage\tsex\n" + "".join(rows))
    for name in ("mask.nii.gz", "atlas.nii.gz", "labels.tsv", "connectivity.tsv"):
        (folder / name).symlink_to(adni / name)


ATLAS = (
    "atlas --atlas atlas.nii.gz --labels labels.tsv --mask analysis.nii.gz --connectivity connectivity.tsv -o atlas.h5"
)
PHENOTYPES = "phenotypes --atlas atlas.h5 --pattern images/{id}.nii.gz -o phenotypes.h5"
GENOTYPES = "genotypes --bfile genotypes -o genotypes.h5"
GRM = "grm genotypes.h5 -o grm.h5"


def preparation(folder):
    """The commands that lead to projected.h5."""
    twins = (folder / "families.tsv").exists()
    relations = ["families families.tsv -o families.h5"] if twins else [GENOTYPES, GRM]
    project = f"project {relations[-1].split()[-1]} phenotypes.h5 --covariates covariates.tsv -o projected.h5"
    project += " --keep-failed" if folder.name == "tenfold" else ""  # whose images are copies
    return [*relations, ATLAS, PHENOTYPES, project]


def projected(work, name):
    """A study's folder, with projected.h5 in it."""
    folder = study(work, name)
    if not (folder / "projected.h5").exists():
        for command in preparation(folder):
            bsha(command, folder)
    return folder

"""Surface studies in each format, with a heritable cap on the left hemisphere."""

from pathlib import Path

import nibabel as nib
import numpy as np
from scipy.spatial import ConvexHull

from bsha_cli.designs.families.simulation import family_values, twin_pedigree
from bsha_cli.simulate.noise import Texture
from tests.commands import bsha, write

VERTICES = 500
_height, _turn = np.linspace(-0.998, 0.998, VERTICES), np.arange(VERTICES) * 2.399963
SPHERE = 40 * np.column_stack(
    [np.sqrt(1 - _height**2) * np.cos(_turn), np.sqrt(1 - _height**2) * np.sin(_turn), _height]
)
FACES = ConvexHull(SPHERE).simplices.astype(np.int32)
# The medial wall, a front and a back.
LABELS = np.where(SPHERE[:, 2] < -36, 0, 1 + (SPHERE[:, 1] < 0)).astype(np.int32)
NAMES = ["unknown", "front", "back"]
CAP = SPHERE[:, 0] < -28
PEDIGREE = twin_pedigree(50, 50)
IDS = [f"p{number}" for number in range(len(PEDIGREE))]
# The left hemisphere, the right, and 27 voxels.
TRUTH = np.concatenate([0.85 * CAP, np.zeros(VERTICES + 27)])
VALUES = family_values(PEDIGREE, Texture(np.ones(len(TRUTH), bool), 0), (TRUTH, 0.0, 0.0), np.random.default_rng(0))


def save_gifti(path, *arrays, intents=None, labels=None):
    intents = intents or ["none"] * len(arrays)
    darrays = [nib.gifti.GiftiDataArray(array, intent) for array, intent in zip(arrays, intents, strict=True)]
    image = nib.GiftiImage(darrays=darrays)
    for key, name in enumerate(labels or ()):
        image.labeltable.labels.append(nib.gifti.GiftiLabel(key))
        image.labeltable.labels[-1].label = name
    image.to_filename(path)


def save_mesh(path, vertices, faces):
    save_gifti(path, vertices.astype(np.float32), faces, intents=["pointset", "triangle"])


def _write_gifti():
    for side, half in zip("LR", np.split(VALUES[:, : 2 * VERTICES], 2, axis=1), strict=True):
        save_gifti(f"atlas.{side}.label.gii", LABELS, intents=["label"], labels=NAMES)
        for name, values in zip(IDS, half, strict=True):
            save_gifti(f"{name}_hemi-{side}.shape.gii", values)
    # The right first, which their names put in order.
    return (
        "--atlas atlas.R.label.gii --atlas atlas.L.label.gii --mesh R.surf.gii --mesh L.surf.gii",
        "--pattern '{id}_hemi-{hemi}.shape.gii'",
    )


def _write_freesurfer():
    for side, shift, half in zip(("lh", "rh"), (-45, 45), np.split(VALUES[:, : 2 * VERTICES], 2, axis=1), strict=True):
        nib.freesurfer.write_geometry(f"{side}.white", SPHERE + np.array([shift, 0, 0]), FACES)
        nib.freesurfer.write_annot(
            f"{side}.aparc.annot", LABELS, np.array([[9, 9, 9, 0], [200, 0, 0, 0], [0, 0, 200, 0]]), NAMES
        )
        nib.MGHImage(half.T.reshape(VERTICES, 1, 1, -1), np.eye(4)).to_filename(f"{side}.thickness.mgh")
    atlas = "--atlas lh.aparc.annot --atlas rh.aparc.annot --mesh lh.white --mesh rh.white"
    return atlas, "--stack lh.thickness.mgh --stack rh.thickness.mgh --ids families.csv"


def _write_cifti():
    axes = nib.cifti2.BrainModelAxis
    thalamus = axes.from_mask(np.ones((3, 3, 3)), "thalamus_left", np.diag([2.0, 2, 2, 1]))

    def grayordinates(cortex):
        return axes.from_mask(cortex, "cortex_left") + axes.from_mask(cortex, "cortex_right") + thalamus

    # As in HCP, the atlas lists the medial wall and the images do not.
    names = dict(
        enumerate((name, (0, 0, 0, 1)) for name in ("???", "front_L", "back_L", "front_R", "back_R", "thalamus"))
    )
    codes = np.concatenate([LABELS, (LABELS + 2) * (LABELS > 0), np.full(27, 5)]).astype(np.float32)
    files = {
        "atlas.dlabel.nii": (
            codes,
            nib.cifti2.LabelAxis(["atlas"], names),
            grayordinates(LABELS >= 0),
            "ConnDenseLabel",
        )
    }
    for name, values in zip(IDS, VALUES[:, codes > 0], strict=True):
        files[f"{name}.dscalar.nii"] = (
            values,
            nib.cifti2.ScalarAxis([name]),
            grayordinates(LABELS > 0),
            "ConnDenseScalar",
        )
    for path, (values, rows, columns, intent) in files.items():
        image = nib.Cifti2Image(values[None], (rows, columns))
        image.nifti_header.set_intent(intent)
        image.to_filename(path)
    return "--atlas atlas.dlabel.nii --mesh L.surf.gii --mesh R.surf.gii", "--pattern '{id}.dscalar.nii'"


def project_surfaces(kind):
    """Write a study here and take it as far as projected.h5; returns the options of its `phenotypes`."""
    rows = (f"{name},{number // 2},{'MZ' if number < 100 else 'DZ'}\n" for number, name in enumerate(IDS))
    write("families.csv", "id,family,zygosity\n" + "".join(rows))
    for side, shift in (("L", -45), ("R", 45)):
        save_mesh(Path(f"{side}.surf.gii"), SPHERE + np.array([shift, 0, 0]), FACES)
    atlas, images = {"gifti": _write_gifti, "freesurfer": _write_freesurfer, "cifti": _write_cifti}[kind]()
    bsha("families families.csv -o families.h5")
    bsha("atlas", atlas, "-o atlas.h5")
    bsha("phenotypes --atlas atlas.h5", images, "-o phenotypes.h5")
    bsha("project families.h5 phenotypes.h5 --no-rank-normalize -o projected.h5")
    return images

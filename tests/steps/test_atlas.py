"""`atlas` on real atlases and connectomes, and on small ones."""

from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import requests

from tests.commands import bsha, info, refused, save_volume, stored, table, write

BLOCKS = np.repeat([1, 2, 3], 32).reshape(6, 4, 4).astype(np.int16)


def space(*options):
    printed = bsha("atlas", *options, "-o atlas.h5")
    return stored("atlas.h5", "space"), printed


@pytest.fixture
def aal(data):
    return [
        "--atlas",
        data / "atlas/aal_2mm_spmgrid_1to116.nii.gz",
        "--labels",
        data / "atlas/aal.nii.txt",
        "--regions 1-90",
    ]


@pytest.fixture
def offline(monkeypatch):
    """A cache folder of our own for nilearn, and every request refused before it leaves the process."""

    def refuse(*_, **__):
        raise requests.ConnectionError("no network")

    monkeypatch.setattr(requests.Session, "send", refuse)
    monkeypatch.setattr("time.sleep", lambda _: None)
    monkeypatch.setenv("NILEARN_DATA", str(Path("cache").absolute()))
    monkeypatch.setenv("HOME", str(Path.cwd()))
    monkeypatch.delenv("NILEARN_SHARED_DATA", raising=False)
    return Path("cache/aal_SPM12")


def test_aal90_comes_from_nilearns_cache(offline):
    folder = offline / "aal/atlas"
    folder.mkdir(parents=True)
    save_volume(folder / "AAL.nii", np.array([0, 2001, 8302, 9001], np.int16)[BLOCKS])
    labels = {2001: "Precentral_L", 8302: "Temporal_Inf_R", 9001: "Cerebelum_Crus1_L"}
    entries = "".join(f"<label><index>{code}</index><name>{name}</name></label>" for code, name in labels.items())
    write(folder / "AAL.xml", f"<atlas><data>{entries}</data></atlas>")
    assert space("--atlas aal90")[0]["region_names"] == ["Precentral_L", "Temporal_Inf_R"]


def test_without_a_network_it_says_how_to_bring_the_file(offline):
    message = refused("atlas --atlas aal90")
    assert "aal_for_SPM12.tar.gz" in message and str(offline) in message


def test_a_mask_alone_is_one_region_and_regions_may_touch():
    found, _ = space("--mask", save_volume("blocks.nii", BLOCKS))
    assert found["region_names"] == ["mask"] and len(found["edges"]) == 5 * 16 + 2 * 6 * 12
    found, _ = space("--atlas", save_volume("nearly.nii", BLOCKS - np.float32(5e-5)), "--connectivity adjacent")
    assert found["region_codes"] == [1, 2, 3] and found["region_edges"].tolist() == [[0, 1], [1, 2]]
    assert "not a label image" in refused("atlas --atlas", save_volume("blurred.nii", BLOCKS / np.float32(2)))


def test_both_codings_of_aal_give_the_same_regions(data, aal):
    first, printed = space(*aal)
    assert "Warning" not in printed
    second, _ = space("--atlas", data / "atlas/aal_2mm_spmgrid_spmcodes.nii.gz", *aal[2:])
    assert len(first["places"]) == 160_990
    assert first["region_names"] == second["region_names"] == table(data / "atlas/aal_regions.tsv").name[:90].tolist()
    np.testing.assert_array_equal(first["region"], second["region"])


def test_an_atlas_is_resampled_through_the_affines(data, aal):
    found, _ = space("--atlas", data / "atlas/aal.nii.gz", "--regions 1-90 --like", aal[1])
    assert len(found["places"]) == 159_841
    assert found["coordinates"][found["region"] == 0].mean(axis=0) == pytest.approx([-39.65, -5.68, 50.94], abs=0.5)


def test_label_tables_of_another_version_or_side(data, aal):
    jhu = ["--labels", data / "atlas/JHU-WhiteMatter-labels-1mm.nii.txt"]
    assert "has no name for the codes" in refused("atlas", *aal[:2], *jhu)
    assert "mirrored" in space("--atlas", data / "atlas/JHU-WhiteMatter-labels-2mm.nii.gz", *jhu)[1]


def test_real_connectomes(data, aal):
    named, nameless = (
        data / "connectome/aal90_sc_cabral.tsv",
        data / "connectome/aal90_sc_cabral_LRmirror_order_nolabels.txt",
    )
    found, printed = space(*aal, "--connectivity", named)
    assert len(found["region_edges"]) == 180 and "Warning" not in printed
    matrix = table(named).set_index("region")
    matrix.iloc[::-1, np.roll(np.arange(90), 7)].to_csv("shuffled.csv")
    matrix.to_csv("bare.txt", sep=" ", header=False, index=False)
    matrix.to_csv("header.csv", index=False)
    for other in ("shuffled.csv", "bare.txt", "header.csv"):
        again, printed = space(*aal, "--connectivity", other)
        assert again["region_edges"].tolist() == found["region_edges"].tolist() and "Warning" not in printed
    space(*aal, "--edges-per-region 0 --connectivity", named)
    assert info("atlas.h5")["n_region_edges"] == 1785
    assert "another order" in space(*aal, "--connectivity", nameless)[1]
    assert "connects 90 regions, but the atlas has 116" in refused("atlas", *aal[:4], "--connectivity", nameless)


def test_a_thin_skeleton_is_told_of_26_neighbours():
    i, j, k = np.indices((12, 12, 12))
    skeleton = save_volume("skeleton.nii", (i + j + k == 16).astype(np.uint8))
    assert "--neighbours 26" in space("--mask", skeleton)[1]
    assert "Warning" not in space("--mask", skeleton, "--neighbours 26")[1]


def test_no_overlap_stops():
    far = save_volume("far.nii", BLOCKS, nib.affines.from_matvec(np.eye(3), [500, 0, 0]))
    assert "overlap" in refused("atlas --atlas", save_volume("blocks.nii", BLOCKS), "--like", far)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.tsv", "index\themi\tname\n1\tL\tLeft a\n2\tL\tLeft b\n3\tR\tRight c\n"),
        ("t.txt", "0 Unknown 0 0 0 0\n1 Left a 9 9 9 0\n2 Left b 9 9 9 0\n3 Right c 9 9 9 0\n"),
        (
            "t.xml",
            '<a><label index="0">Left a</label><label index="1">Left b</label><label index="2">Right c</label></a>',
        ),
    ],
)
def test_tables_of_labels_and_a_connectome_counted_from_zero(name, content):
    write("c.csv", ",0,1,2\n0,0,1,0\n1,1,0,0\n2,0,0,0\n")
    atlas = ("--atlas", save_volume("blocks.nii", BLOCKS), "--labels", write(name, content))
    found, _ = space(*atlas, "--regions 'Left a,2' --connectivity c.csv")
    assert found["region_names"] == ["Left a", "Left b"] and found["region_codes"] == [1, 2]
    assert found["region_edges"].tolist() == [[0, 1]]

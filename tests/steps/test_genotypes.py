"""`genotypes` and `grm` on files as users bring them."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

from bsha_cli.designs.unrelated.simulation import genotype_blocks
from bsha_cli.formats.plink import write_bed
from tests.commands import bsha, info, refused, stored, write
from tests.reference.dense import plink_grm

IDS = ["007", "7", "NA", *(f"p{number}" for number in range(38))]
(CALLS,) = genotype_blocks(len(IDS), 300, 0.02, np.random.default_rng(0))
OPEN = "--maf 0 --geno 1 --hwe 0 --mind 1"


@pytest.fixture(autouse=True)
def _fileset(_in_an_empty_folder):
    write_bed(Path("all"), IDS, [CALLS])


def grm_from(options):
    bsha("genotypes", options, OPEN, "-o genotypes.h5")
    bsha("grm genotypes.h5 -o grm.h5")
    return stored("grm.h5", "triangle")


def expected(calls):
    return pytest.approx(plink_grm(calls)[0][np.tril_indices(calls.shape[1])], abs=1e-5)


def edit(path, change):
    write(path, "".join(change(number, line) for number, line in enumerate(Path(path).read_text().splitlines(True))))


def test_ids_stay_as_typed_and_genotypes_are_not_copied():
    assert grm_from("--bfile all.bed") == expected(CALLS)
    assert stored("grm.h5", "people/iid").tolist() == IDS
    assert set(stored("genotypes.h5", "filesets/0")) == {
        "prefix",
        "relative_prefix",
        "format",
        "rows",
        "alleles",
        "variants",
        "frequency",
    }


def test_only_autosomes_count_whatever_the_fam_says():
    names = ["X", "Y", "MT", "0", "23", "chrX"]
    edit("all.bim", lambda n, line: names[n] + line[line.index("\t") :] if n < len(names) else "chr" + line)
    edit("all.fam", lambda n, line: line.replace("\t0\t0", "\tdad\tmum").replace("\n", " 1.5 NA\r\n"))
    assert grm_from("--bfile all") == expected(CALLS[len(names) :])


def test_a_fileset_for_each_chromosome_in_any_order_of_people():
    write_bed(Path("chr1"), IDS, [CALLS[:100]])
    write_bed(Path("chr10"), IDS[::-1], [CALLS[100:, ::-1].copy()])
    edit("chr10.bim", lambda n, line: line.replace("00\tA", "01\tA"))
    assert grm_from("--bfile 'chr{chr}'") == expected(CALLS)
    assert grm_from("--bfile chr1 --bfile chr10") == expected(CALLS)
    assert "more than one fileset" in refused("genotypes --bfile chr1 --bfile chr1")


def test_keep_and_remove():
    write("keep.txt", "".join(f"0 {name}\n" for name in IDS[1:]))
    write("withdrawn.csv", "p37\np37\n")
    assert grm_from("--bfile all --keep keep.txt --remove withdrawn.csv") == expected(CALLS[:, 1:-1])
    assert [loss["count"] for loss in info("genotypes.h5")["losses"]] == [1, 1]
    assert grm_from("--bfile all --remove " + str(write("nobody.txt", ""))) == expected(CALLS)
    assert "leading zeros" in refused("genotypes --bfile all --remove", write("zeros.txt", "07\np1\n"))


@pytest.mark.parametrize(
    "change", [lambda b: b[:-1], lambda b: b + b"\0", lambda b: b"BM" + b[2:]], ids=["short", "long", "other"]
)
def test_a_bed_that_does_not_fit_stops(change):
    Path("all.bed").write_bytes(change(Path("all.bed").read_bytes()))
    assert "all.bed" in refused("genotypes --bfile all")


def test_genotypes_may_move_with_their_record_but_not_change():
    before = grm_from("--bfile all")
    Path("moved").mkdir()
    for name in ("all.bed", "all.bim", "all.fam", "genotypes.h5"):
        shutil.move(name, "moved")
    bsha("grm moved/genotypes.h5 -o grm.h5")
    np.testing.assert_array_equal(stored("grm.h5", "triangle"), before)
    write_bed(Path("moved/all"), IDS, [CALLS[::-1].copy()])
    assert "changed" in refused("grm moved/genotypes.h5")


def test_gctas_layouts_round_trip():
    triangle = grm_from("--bfile all")
    for _ in range(2):  # its own export may be replaced
        bsha("grm genotypes.h5 --gcta out -o grm.h5")
    assert "--force" in refused("grm genotypes.h5 --gcta out")
    entries = list(zip(*np.tril_indices(len(IDS)), triangle, strict=True))
    Path("out.grm.gz").write_bytes(
        gzip.compress("".join(f"{i + 1}\t{j + 1}\t300\t{x}\n" for i, j, x in entries).encode())
    )
    write("out.grm.sp", "".join(f"{i} {j} {x}\n" for i, j, x in entries if x > 0.05))
    for name, values in (("out", triangle), ("out.grm.gz", triangle), ("out.grm.sp", triangle * (triangle > 0.05))):
        bsha("grm --import", name, "-o imported.h5")
        np.testing.assert_array_equal(stored("imported.h5", "triangle"), values)
        assert stored("imported.h5", "people/iid").tolist() == IDS
    for name in ("out.grm.bin", "out.grm.gz"):
        Path(name).write_bytes(Path(name).read_bytes()[:-40])
        assert "truncated" in refused("grm --import", name)


def test_pandas_plink_gives_the_same_grm():
    pytest.importorskip(
        "pandas_plink", reason="the pandas-plink extra needs an environment of its own: make test-pandas-plink"
    )
    assert grm_from("--bfile all --reader pandas-plink") == expected(CALLS)
    np.testing.assert_allclose(stored("grm.h5", "triangle"), grm_from("--bfile all"), rtol=0, atol=1e-6)

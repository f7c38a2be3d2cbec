"""`project`: matching, covariates, and GRMs that cannot serve."""

from pathlib import Path

import numpy as np
import pytest

from tests.commands import assert_same_maps, bsha, info, refused, stored, table, write


@pytest.fixture
def command(study):
    return "project", study / "results/grm.h5", study / "results/phenotypes.h5"


def imported(study, grm):
    grm.astype(np.float32).tofile("k.rel.bin")
    write("k.rel.id", "\n".join(stored(study / "results/grm.h5", "people/iid")))
    bsha("grm --import k -o grm.h5")
    return "project grm.h5", study / "results/phenotypes.h5"


def test_several_tables_and_useless_covariates_give_the_clean_result(study, command):
    clean = table(study / "covariates.tsv")
    clean[["id", "age"]].assign(months=clean.age * 12, scanner="Prisma", one=1).to_csv("a.csv", index=False)
    clean[["sex", "id"]][::-1].assign(id=clean.id.str[4:]).rename(columns={"id": "PTID"}).to_csv(
        "b.txt", sep=" ", index=False
    )
    printed = bsha(*command, "--covariates a.csv --covariates b.txt --id-column PTID -o projected.h5")
    assert "Dropped the covariates 'months', 'scanner', 'one'" in printed
    assert "Covariate age: numeric" in printed and "Covariate sex: categorical" in printed
    bsha("estimate projected.h5 -o estimate.h5")
    assert_same_maps("estimate.h5", study / "results/estimate_reml.h5", atol=1e-3)


def test_people_are_lost_by_file_and_by_column(study, command):
    rows = table(study / "covariates.tsv")[3:]
    rows.assign(age=rows.age.mask(rows.index < 8)).to_csv("c.csv", index=False)
    bsha(*command, "--covariates c.csv -o projected.h5")
    losses = {loss["reason"]: loss["count"] for loss in info("projected.h5")["losses"]}
    assert losses["they are not in c.csv"] == 3 and losses["age is missing in c.csv"] == 5
    assert info("projected.h5")["n_samples"] == 200 - sum(losses.values())


def test_what_cannot_be_estimated_stops(study, command):
    assert "no ID in common" in refused(*command, "--covariates", write("c.csv", "id,age\nx,1\ny,2\n"))
    assert "a column 'agee'" in refused(*command, "--columns agee --covariates", study / "covariates.tsv")
    assert "no column 'PTID'" in refused(*command, "--id-column PTID --covariates", study / "covariates.tsv")
    few = table(study / "covariates.tsv")[:8].assign(**{f"x{n}": np.random.default_rng(n).random(8) for n in range(8)})
    few.to_csv("few.csv", index=False)
    assert "not identifiable" in refused(*command, "--covariates few.csv")
    assert "not identifiable" in refused(*imported(study, np.eye(200)))


def test_eigenvalues_a_little_below_zero_work(study):
    snps = np.random.default_rng(0).normal(size=(200, 150))
    bsha(*imported(study, snps @ snps.T / 150 - 0.01 * np.eye(200)), "--keep-related -o projected.h5")
    bsha("estimate projected.h5 -o estimate.h5")
    assert all(np.isfinite(values).all() for values in stored("estimate.h5", "maps").values())


def test_a_duplicate_is_dropped_or_else_people_are_shuffled(study):
    snps = np.random.default_rng(0).normal(size=(200, 3000))
    snps[9] = snps[4]
    command = imported(study, snps @ snps.T / 3000)
    for option, people, shuffled in (
        ("", 199, "people"),
        ("--keep-related", 200, "people"),
        ("--related-above 2", 200, "people"),
    ):
        assert ("left out are 'sub-0010'" in bsha(*command, option, "-o projected.h5")) == (not option)
        assert "minutes" in bsha("permute projected.h5 --permutations 20 -o permutations.h5")
        assert (info("permutations.h5")["n_samples"], info("permutations.h5")["shuffled"]) == (people, shuffled)


@pytest.mark.parametrize(("inbreeding", "shuffled"), [(0, "eigenvalues"), (0.3, "people")])
def test_eigenvalues_are_shuffled_only_where_no_one_stands_out(study, inbreeding, shuffled):
    snps = np.random.default_rng(0).normal(size=(200, 3000))
    bsha(
        *imported(study, snps @ snps.T / 3000 + np.diag(inbreeding * (np.arange(200) < 30))), "--pcs 0 -o projected.h5"
    )
    bsha("permute projected.h5 --permutations 20 -o permutations.h5")
    assert info("permutations.h5")["shuffled"] == shuffled


def test_eigenvectors_are_reused_only_for_the_same_people_and_covariates(study, command):
    assert "Diagonalising" in bsha(*command, "-o fa.h5")
    assert "Reusing" in bsha(*command, "--rank-normalize --pcs 2 -o md.h5")
    assert "Reusing" in bsha(*command, "--reuse fa.h5 -o elsewhere/md.h5")
    np.testing.assert_array_equal(stored("fa.h5", "values"), stored("elsewhere/md.h5", "values"))
    assert "Diagonalising" in bsha(*command, "--covariates", study / "covariates.tsv", "-o other.h5")
    assert sorted(path.name for path in Path().iterdir()) == ["elsewhere", "fa.h5", "md.h5", "other.h5"]

"""Covariates as a statistician reads them, formulas, and choosing people."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bsha_cli.common.errors import InputError
from bsha_cli.declarations.settings import ProjectSettings
from bsha_cli.formats.covariates import read_covariates
from bsha_cli.formats.tables import read_tables
from tests.commands import bsha, info, refused, stored, traits, write
from tests.lab import Lab, simulated_grm
from tests.reference import dense

RNG = np.random.default_rng(0)
PEOPLE = 240
AGE, TWELVE = RNG.integers(55, 90, PEOPLE), RNG.integers(1, 13, PEOPLE)
FIRST = np.arange(PEOPLE) < 3
CENTRED = RNG.normal(0, 6, PEOPLE).round(1)


def read(name, values, header="id", **settings):
    ids = {column: [f"p{number}" for number in range(PEOPLE)] for column in header.split()}
    pd.DataFrame({**ids, name: values}).to_csv("c.csv", index=False)
    return read_covariates(read_tables([Path("c.csv")]), ProjectSettings(**settings))


@pytest.mark.parametrize(
    ("name", "values", "categorical", "missing"),
    [
        ("site", TWELVE, True, 0),
        ("SITE_ID", TWELVE * 11, True, 0),
        ("where", TWELVE, True, 0),
        ("54-2.0", 11025 + TWELVE % 3, True, 0),
        ("site", np.where(FIRST, 99, TWELVE), True, 0),
        ("site", np.where(FIRST, -9999, TWELVE), True, 3),
        ("sex", np.where(FIRST, "NONE", np.where(TWELVE % 2, "F", "M")), True, 3),
        ("medication", np.where(TWELVE % 3, "None", "SSRI"), True, 0),
        ("field", np.where(TWELVE % 2, "1.5T", "3T"), True, 0),
        ("age", TWELVE, False, 0),
        ("PTEDUCAT", TWELVE + 8, False, 0),
        ("x", TWELVE + 8, False, 0),
        ("x", TWELVE - 6, False, 0),
        ("icv", 1_500_000 + RNG.permutation(200_000)[:PEOPLE], False, 0),
        ("age", [f"{age:03}Y" for age in AGE], False, 0),
        ("age", np.where(FIRST, "64", [f"{age:03}Y" for age in AGE]), False, 0),
        *[("age", np.where(FIRST, mark, [f"{age:03}Y" for age in AGE]), False, 3) for mark in ("-9999", "unknown")],
        ("dose", [f"{age},5 mg" for age in AGE], False, 0),
        ("icv", np.where(FIRST, -9999, RNG.normal(0, 1e5, PEOPLE)), False, 3),
        ("age", np.where(FIRST, 99, AGE), False, 0),
        *[
            ("age", np.where(FIRST, code, AGE), False, 3)
            for code in (-9999, -999.9, 999.9, -7777, -9998, -88, -4, -1, 777, 999)
        ],
        ("z", np.where(FIRST, -999, CENTRED), False, 3),
    ],
)
def test_how_a_column_is_read(name, values, categorical, missing):
    (covariate,) = read(name, values)
    assert (covariate.categorical, covariate.missing.sum()) == (categorical, missing)


def test_the_user_has_the_last_word():
    assert not read("site", TWELVE, numeric="site")[0].categorical
    assert not read("site", TWELVE, raw=True)[0].categorical
    assert read("age", np.where(FIRST, -9999, AGE), raw=True)[0].values.min() == -9999
    with pytest.raises(InputError, match="several units"):
        read("age", [f"{age:03}{'Y' if age % 5 else 'M'}" for age in AGE])


def test_minus_nine_is_missing_only_where_it_is_plinks_code():
    assert not read("age", np.where(FIRST, -9.0, CENTRED), "FID IID")[0].missing.any()
    assert read("age", np.where(FIRST, -9.0, AGE), "FID IID")[0].missing.sum() == 3
    assert read("age", np.where(FIRST, "-9", CENTRED + 0.01), "FID IID")[0].missing.sum() == 3


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("n", np.arange(PEOPLE) + 1),
        ("X", np.arange(PEOPLE) + 1),
        ("Unnamed: 0", RNG.permutation(PEOPLE)),
        ("RID", RNG.permutation(5000)[:PEOPLE]),
        ("PTID", [f"002_S_{number}" for number in range(PEOPLE)]),
        ("family_id", [f"fam-{number // 2}" for number in range(PEOPLE)]),
    ],
)
def test_row_numbers_and_second_ids_are_no_covariates(name, values):
    assert read(name, values) == []


@pytest.mark.parametrize(
    ("case", "covariates", "h2"),
    [("missing-code-9999", "cov.csv", [0.254, 0.121, 0.260]), ("age-with-unit", "cov.tsv", [0.273, 0.116, 0.237])],
)
def test_the_saved_cases(data, case, covariates, h2):
    folder = data / "cases" / case
    bsha("grm -o grm.h5 --import", folder / "g")
    bsha("phenotypes -o phenotypes.h5 --table", folder / "traits.tsv")
    options = "--no-rank-normalize --keep-related --pcs 0 -o projected.h5"
    bsha("project grm.h5 phenotypes.h5", options, "--covariates", folder / covariates)
    assert traits("projected.h5").h2.tolist() == pytest.approx(h2, abs=1e-3)


@pytest.fixture
def lab():
    lab, rng = Lab((3, 1, 1), simulated_grm(PEOPLE, 600)), np.random.default_rng(1)
    lab.sex, lab.pcs = rng.choice(["F", "M"], PEOPLE), rng.normal(size=(PEOPLE, 2))
    lab.y = lab.values(0.5, rng, 0, 0) + (0.004 * (AGE - 70) ** 2 + 0.05 * AGE * (lab.sex == "M"))[:, None]
    bsha("phenotypes -o phenotypes.h5 --table", lab.table("t.csv", a=lab.y[:, 0], b=lab.y[:, 1]))
    lab.table("c.csv", **{"Age (y)": AGE, "age": AGE, "sex": lab.sex, "PC1": lab.pcs[:, 0], "PC2": lab.pcs[:, 1]})
    return lab


PROJECT = "project relations.h5 phenotypes.h5 --keep-related --pcs 0 --covariates c.csv"


@pytest.mark.parametrize(
    "formula", ["age + I(age**2) + age:sex", "~ `Age (y)` + I(AGE^2) + age:factor(Sex)", "poly(age, 2) + age:C(sex)"]
)
def test_a_formula_and_wild_columns_match_dense_reml(lab, formula):
    bsha(PROJECT, f"--raw --columns 'pc*' --formula '{formula}' -o projected.h5")
    x = np.column_stack([np.ones(PEOPLE), AGE / 70, (AGE / 70) ** 2, AGE * (lab.sex == "M") / 70, lab.pcs])
    assert stored("projected.h5", "design").shape == x.shape
    assert traits("projected.h5").h2["a"] == pytest.approx(dense.reml(lab.y[:, 0], x, lab.grm[None])[0][0], abs=1e-3)


@pytest.mark.parametrize(
    ("formula", "code", "cause"),
    [
        ('I(open("made", "w"))', 2, "cannot read"),
        ("I(age.to_csv(age))", 2, "cannot read"),
        ("I(age**9**9)", 2, "cannot read"),
        ("age +", 2, "cannot read"),
        ("age^2", 2, "Write I(age**2)"),
        ("y ~ age", 2, "only the covariates"),
        ("age + height", 1, "a column 'height'"),
        ("log(PC1)", 1, "log(PC1) of --formula has no finite value"),
        ("I(sex * 2)", 1, "holds text"),
    ],
)
def test_bad_formulas_get_one_message(lab, formula, code, cause):
    assert cause in refused(PROJECT, f"--formula '{formula}'", code=code)
    assert not Path("made").exists()


def test_lists_and_conditions_choose_the_same_people(lab):
    women = lab.ids[lab.sex == "F"]
    write("women.txt", "\n".join(women))
    write("men.txt", "\n".join(lab.ids[lab.sex == "M"]))
    for options in ("--keep women.txt", "--remove men.txt", "--where Sex=f", "--where sex=F --columns age"):
        bsha(PROJECT, options, "-o projected.h5")
        assert stored("projected.h5", "people/iid").tolist() == women.tolist()
    assert "It has 'M', 'F'" in refused(PROJECT, "--where sex=female").replace("'F', 'M'", "'M', 'F'")
    assert "c.csv has no column 'visit'" in refused(PROJECT, "--where visit=1")
    assert "--keep" in refused(PROJECT, "--where id=p0001,p0002")
    assert "COLUMN=VALUE" in refused(PROJECT, "--where 'age>70'", code=2)


def test_where_chooses_a_visit(lab, twins):
    for name in ("t.csv", "c.csv"):
        first = pd.read_csv(name).assign(visit=1.0)
        pd.concat([first.assign(visit=2, id=first.id[::-1].to_numpy()), first]).to_csv(f"long_{name}", index=False)
    bsha(PROJECT, "-o projected.h5")
    expected = traits("projected.h5")
    assert "--where" in refused("phenotypes --table long_t.csv")
    bsha("phenotypes --table long_t.csv --where visit=1 -o phenotypes.h5")
    bsha(PROJECT.replace("c.csv", "long_c.csv"), "--where visit=1 -o projected.h5")
    pd.testing.assert_frame_equal(traits("projected.h5"), expected)
    bsha("families --where zygosity=MZ,DZ -o families.h5", twins / "families.tsv")
    assert info("families.h5")["n_samples"] == 220


def test_where_chooses_frames_of_a_stack(lab):
    lab.gather(lab.y.astype(np.float32))
    pd.DataFrame({"id": np.tile(lab.ids[:120], 2), "visit": np.repeat(["bl", "m12"], 120)}).to_csv("v.csv", index=False)
    bsha("phenotypes --atlas atlas.h5 --stack stack.nii --ids v.csv --where visit=m12 -o phenotypes.h5")
    np.testing.assert_array_equal(stored("phenotypes.h5", "values"), lab.y[120:].astype(np.float32))


@pytest.mark.parametrize("scale", [0.5, 0.3])
def test_a_grm_on_another_scale_is_rescaled(lab, scale):
    bsha(PROJECT, "-o projected.h5")
    expected = traits("projected.h5").h2
    np.float32(lab.grm * scale / lab.grm.diagonal().mean()).tofile("k.rel.bin")
    bsha("grm --import k.rel.bin -o relations.h5")
    assert "the GRM is rescaled" in bsha(PROJECT, "-o projected.h5")
    np.testing.assert_allclose(traits("projected.h5").h2, expected, atol=2e-3)


@pytest.mark.parametrize("chromosome", ["19", "21"])
def test_one_chromosome_does_not_pass_its_noise_for_relatives_and_ancestry(data, chromosome):
    source = data / "geno_eur/EUR_subset"
    variants = Path(f"{source}.bim").read_text().splitlines(True)
    write("one.bim", "".join(line if line.startswith(chromosome) else "0" + line[2:] for line in variants))
    for suffix in (".bed", ".fam"):
        Path("one" + suffix).symlink_to(f"{source}{suffix}")
    bsha("genotypes --bfile one -o genotypes.h5")
    bsha("grm genotypes.h5 -o grm.h5")
    bsha("phenotypes --columns PC5 -o phenotypes.h5 --table", data / "geno_eur/covar.tsv")
    assert "one chromosome" in bsha("project grm.h5 phenotypes.h5 -o projected.h5")
    found = info("projected.h5")
    bsha("project grm.h5 phenotypes.h5 --raw -o raw.h5")
    # The whole GRM has 4 pairs of relatives and 6 components. More distant pairs can share one chromosome.
    assert found["n_related_pairs"] <= 7 < 18 <= info("raw.h5")["n_related_pairs"]
    assert found["n_pcs"] <= 3 < 7 <= info("raw.h5")["n_pcs"]

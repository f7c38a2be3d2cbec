"""`correlate`, `associate` and `contrast`, against peers and dense algebra."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.commands import bsha, info, refused, stored, table, volume, write
from tests.families import drawn
from tests.lab import Lab, simulated_grm
from tests.reference import dense
from tests.steps.test_peers import project_twins


def rows(command, options="", name="traits"):
    bsha(command, "projected.h5 -o result.h5 --force --permutations 99", options)
    bsha("maps result.h5 -o maps")
    return table(f"maps/{name}.tsv")


@pytest.fixture
def mice(data):
    folder = data / "geno_mouse"
    bsha("genotypes -o genotypes.h5 --bfile", folder / "mouse_hs1940")
    bsha("grm genotypes.h5 -o grm.h5")
    bsha("phenotypes --columns p1_CD8,p6_MCH -o phenotypes.h5 --table", folder / "pheno.tsv")
    return folder


def test_rg_matches_gcta_on_the_mice(mice):
    for _, theirs in table(mice / "bivariate_gcta.tsv").iterrows():
        sex = ["--covariates", mice / "covar.tsv", "--columns sex"] * (theirs.covariates == "sex")
        bsha("project grm.h5 phenotypes.h5 --raw --keep-related --pcs 0 -o projected.h5", *sex)
        pair = rows("correlate", name="pairs").iloc[0]
        single = rows("correlate", f"--table '{mice}/pheno.tsv' --columns p6_MCH").iloc[0]
        assert (pair.trait_1, pair.trait_2) == ("p1_CD8", "p6_MCH")
        for ours in (pair, single):
            assert ours.n == theirs.mice and ours.rg == pytest.approx(theirs.rg, abs=2e-3)
            assert ours.se == pytest.approx(theirs.se_rg, rel=0.15) and ours.lrt == pytest.approx(
                theirs.lrt_rg_0, abs=0.05
            )


@pytest.mark.parametrize("model", ["ae", "ace"])
def test_rg_matches_openmx_on_the_twins(data, model):
    project_twins(data, "young_female_complete", "none")
    ours = rows("correlate", f"--model {model}", "pairs").iloc[0]
    assert (ours.trait_1, ours.trait_2) == ("ht", "wt") and [ours.rg, ours.re] == pytest.approx(
        [0.5095, 0.1575], abs=5e-3
    )


def test_an_effect_matches_gemma_on_the_mice(mice, program):
    bsha("project grm.h5 phenotypes.h5 --raw --keep-related --pcs 0 -o projected.h5")
    people = list(stored("grm.h5", "people/iid"))
    fam = pd.read_csv(mice / "mouse_hs1940.fam", sep=r"\s+", header=None, dtype=str).iloc[:, :5]
    traits = pd.read_csv(mice / "pheno.tsv", sep="\t", dtype={"IID": str}).set_index("IID").p1_CD8
    assert people == fam[1].tolist()
    fam.assign(y=traits[people].to_numpy()).to_csv("own.fam", sep=" ", header=False, index=False, na_rep="NA")
    for suffix in ("bed", "bim"):
        shutil.copy(mice / f"mouse_hs1940.{suffix}", f"own.{suffix}")
    lower = np.zeros((len(people), len(people)))
    lower[np.tril_indices(len(people))] = stored("grm.h5", "triangle")
    np.savetxt("k.txt", lower + np.tril(lower, -1).T, "%.7g")
    write("snps.txt", "rs13482968\nrs3683945\nrs6249614\n")
    command = "-bfile own -k k.txt -lmm 1 -snps snps.txt"
    subprocess.run([program("gemma"), *command.split()], check=True, capture_output=True)
    for _, theirs in table("output/result.assoc.txt").iterrows():
        ours = rows("associate", f"--genotypes genotypes.h5 --snps {theirs.rs}").iloc[0]
        assert [ours.beta, ours.se] == pytest.approx([theirs.beta, theirs.se], abs=0.01 * theirs.se)
        assert ours.logp == pytest.approx(-np.log10(theirs.p_wald), rel=0.005, abs=0.005)
        assert f"each {theirs.allele1} allele" in info("result.h5")["finding"]


def small(design):
    lab = Lab((1, 1, 1), simulated_grm(110, 60) if design == "unrelated" else None, pedigree=(25, 22, 12, 4))
    kernels = {"a": lab.grm} if design == "unrelated" else dense.family_kernels(lab.pedigree)
    return lab, kernels, {"keep_related": True, "pcs": 0} if design == "unrelated" else {}


@pytest.mark.parametrize("design", ["unrelated", "twins"])
def test_an_effect_matches_a_dense_gls_among_those_who_have_both(design):
    (lab, kernels, settings), rng = small(design), np.random.default_rng(0)
    age, score = rng.normal(size=len(lab)), 5 * drawn(kernels, {"a": 0.9}, 1, rng)[:, 0]
    values = 3 * drawn(kernels, {"a": 0.5}, 3, rng) + (age + 0.2 * score)[:, None]
    values[:9, 1], score[-4:] = np.nan, np.nan
    lab.table_h2({f"t{n}": own for n, own in enumerate(values.T)}, {"age": age}, raw=True, **settings)
    lab.table("score.csv", score=score)
    for (_, ours), y in zip(rows("associate", "--table score.csv").iterrows(), values.T, strict=True):
        kept = ~np.isnan(y + score)
        own = np.array([kernels[name][np.ix_(kept, kept)] for name in "ac" if name in kernels])
        beta, se = dense.gls(y[kept], np.c_[np.ones(len(y)), age, score][kept], own)
        assert [ours.beta, ours.se, ours.n] == pytest.approx([beta, se, kept.sum()], abs=0.005 * se)


def test_rg_and_its_interval_match_a_dense_reml():
    (lab, kernels, settings), rng = small("unrelated"), np.random.default_rng(3)
    y = drawn(kernels, {"a": 0.999}, 2, rng) @ [[1, 0.6], [0, 0.8]] + 0.7 * rng.normal(size=(len(lab), 2))
    lab.table_h2({"a": y[:, 0], "b": 100 * y[:, 1]}, {"age": (age := rng.normal(size=len(lab)))}, raw=True, **settings)
    ours, x = rows("correlate", name="pairs").iloc[0], np.c_[np.ones(len(y)), age]
    (genetic, rest), peak = dense.bivariate_reml(y, x, [lab.grm])
    for name, own in (("rg", genetic), ("re", rest), ("rp", genetic + rest)):
        assert ours[name] == pytest.approx(own[0, 1] / np.sqrt(own[0, 0] * own[1, 1]), abs=1e-3)
    falls = [peak - dense.bivariate_reml(y, x, [lab.grm], rg)[1] for rg in (ours.rg_lower, ours.rg_upper, 0)]
    assert falls == pytest.approx([1.92, 1.92, ours.lrt / 2], abs=0.02)


@pytest.mark.parametrize(
    "design", ["unrelated", *(pytest.param(name, marks=pytest.mark.verify) for name in ("streamed", "twins"))]
)
def test_a_simulated_study_of_each_question(design):
    people = (
        "--design twins --mz-pairs 900 --dz-pairs 900 --siblings 100"
        if design == "twins"
        else "--people 900 --snps 500"
    )
    options = "--shape cube --side 10 --patches 1 --patch-size 100 --h2 0.8 --fwhm 1.5 --rg 0.6 --effect 0.2"
    bsha("simulate --second-group 0.3 -o study", people, options)
    own = {"unrelated": "keep_related = true\npcs = 0", "streamed": 'keep_related = true\npcs = 0\nengine = "streamed"'}
    config = Path("study/study.toml").read_text().replace("[sample]", "").replace('truth = "true_h2.nii.gz"', "")
    config = config.replace("[project]", f"[project]\n{own.get(design, '')}")
    extra = '[correlate]\ntable = "traits.tsv"\ncolumns = "trait"\npermutations = 99\n'
    extra += '[associate]\ntable = "traits.tsv"\ncolumns = "score"\npermutations = 99\n'
    printed = bsha("run", write("study/all.toml", config + extra))
    assert "smallest rg detectable" in printed and "explains about" in printed
    patch = volume("study/true_h2.nii.gz") > 0
    for name, folder, truth, tolerance in (("rg", "correlation", 0.6, 0.15), ("beta", "association", None, 0)):
        found, passed = (volume(f"study/results/maps/{folder}/{each}.nii.gz") for each in (name, "logp_tfce"))
        assert np.mean(passed[patch] > 1.3) > 0.8 and np.mean(passed[~patch] > 1.3) < 0.05
        assert truth is None or np.nanmean(found[patch]) == pytest.approx(truth, abs=tolerance)
        assert truth is None or np.isnan(found[~patch]).mean() > 0.7
    for group in "AB":
        text = config.replace('"results"', f'"{group}"').replace("[project]", f'[project]\nkeep = "group_{group}.txt"')
        contrast = '[contrast]\nsecond = "A/estimate_reml.h5"\npermutations = 99' * (group == "B")
        bsha("run", write(f"study/{group}.toml", text + contrast))
    difference, passed = (volume(f"study/B/maps/contrast/{each}.nii.gz") for each in ("difference", "logp_tfce"))
    assert difference[patch].mean() == pytest.approx(-0.54, abs=0.15) and np.mean(passed[patch] > 1.3) > 0.5
    assert table("study/B/maps/contrast/regions.tsv").region_difference_upper.min() < 0
    assert "The groups overlap" in refused("contrast study/A/estimate_reml.h5 study/results/estimate_reml.h5")


@pytest.mark.parametrize("engine", ["eigen", "streamed"])
def test_another_modality_that_some_lack_and_a_region(engine):
    lab, rng = Lab((6, 6, 6), simulated_grm(700, 700)), np.random.default_rng(4)
    genes, noise = (lab.values(h2, rng, 0, 0) for h2 in (1.0, 0.0))
    settings = {"keep_related": True, "pcs": 0}
    lab.project(0.5 * genes + 0.75**0.5 * lab.values(1.0, rng, 0, 0) - noise, without=np.arange(100), **settings)
    Path("projected.h5").rename("other.h5")
    lab.project(genes + noise * 0.5 + 0.75**0.5 * lab.values(0.0, rng, 0, 0), engine=engine, **settings)
    bsha("correlate projected.h5 --with other.h5 --permutations 0 -o with.h5")
    maps = stored("with.h5", "maps")
    assert [np.nanmean(maps["rg"]), maps["re"].mean(), maps["n"].max()] == pytest.approx([0.5, -0.5, 600], abs=0.03)
    assert np.mean((maps["rg_lower"] < 0.5) & (maps["rg_upper"] > 0.5)) > 0.9
    assert "--region must name one region" in refused("correlate projected.h5 --region nowhere")
    bsha("correlate projected.h5 --region * --permutations 19 -o region.h5")
    assert stored("region.h5", "maps/rp").mean() == pytest.approx(216**-0.5, abs=0.02)
    assert "Say what to correlate with" in refused("correlate projected.h5", code=2)
    bsha("report with.h5 region.h5 -o report.html")


def test_a_variable_that_cannot_serve_gets_one_message():
    lab, rng = Lab((3, 3, 3), pedigree=(30, 30, 0, 0)), np.random.default_rng(5)
    covariates = lab.covariates(rng)
    lab.project(lab.values(0.5, rng), covariates)
    rare = np.where(np.arange(120) < 9, 1.0 * np.arange(120), np.nan)
    lab.table(
        "t.csv",
        age=covariates["age"],
        dx=rng.choice(["AD", "CN", "MCI"], 120),
        case=rng.choice(["y", "n"], 120),
        rare=rare,
    )
    causes = {"age": "covariates explain it", "dx": "two labels", "rare": "too few", "age,dx": "Name one column"}
    for column, cause in causes.items():
        assert cause in refused(f"associate projected.h5 --table t.csv --columns {column}")
    assert "(y against n)" in bsha("associate projected.h5 --table t.csv --columns case -o a.h5")


def test_an_effect_keeps_its_units_beside_a_wild_value_and_under_skew():
    lab, rng = Lab((40, 1, 1), pedigree=(200, 200, 0, 0)), np.random.default_rng(0)
    score = rng.normal(size=len(lab))
    values = lab.values(0.4, rng, 0, 0) + 0.5 * score[:, None]
    values[:, 20:] = np.exp(0.8 * values[:, 20:])
    values[rng.integers(len(lab), size=10), np.arange(10)] += 100
    lab.table_h2({f"t{n:02}": own for n, own in enumerate(values.T)}, None, keep_failed=True)
    beta = rows("associate", f"--table {lab.table('t.csv', score=score)}").beta
    assert [beta[:10].mean(), beta[10:20].mean()] == pytest.approx([0.5, 0.5], abs=0.04)
    assert beta[20:].mean() == pytest.approx(np.polyfit(score, values[:, 20:], 1)[0].mean(), rel=0.06)


def test_cases_are_set_against_controls_and_the_unknown_are_left_out():
    lab, rng = Lab((10, 1, 1)), np.random.default_rng(0)
    status = rng.choice(3, len(lab), p=[0.1, 0.45, 0.45])
    lab.table_h2({f"t{n}": own + (status == 2) for n, own in enumerate(lab.values(0.4, rng, 0, 0).T)}, None)
    worded = rows("associate", f"--table {lab.table('t.csv', dx=np.array(['unknown', 'control', 'case'])[status])}")
    assert "'dx' (case against control)" in info("result.h5")["finding"]
    assert worded.beta.mean() == pytest.approx(1, abs=0.1)
    pd.DataFrame({"FID": lab.ids, "IID": lab.ids, "PHENO1": status}).to_csv("t.csv", index=False)
    np.testing.assert_allclose(rows("associate", "--table t.csv").beta, worded.beta)


def test_gaps_dilute_no_correlation():
    lab, rng, found = Lab((6, 6, 6), pedigree=(200, 200, 0, 0)), np.random.default_rng(0), []
    common = lab.values(0.4, rng, 0, 0)
    both = [0.8**0.5 * common + 0.2**0.5 * lab.values(0.4, rng, 0, 0) + 10 for _ in range(2)]
    for share in (0, 0.07):
        for name, values in zip(("other.h5", "first.h5"), both, strict=True):
            lab.project(np.where(rng.random(values.shape) < share, np.nan, values).astype(np.float32)).replace(name)
        bsha("correlate first.h5 --with other.h5 --permutations 0 -o result.h5")
        found.append([np.nanmean(stored("result.h5", "maps")[name]) for name in ("re", "rp", "n")])
    assert found[1][:2] == pytest.approx(found[0][:2], abs=0.015)
    assert found[1][2] == pytest.approx(len(lab) * 0.93**2, rel=0.01)

"""A gap costs one person one value."""

import numpy as np
import pytest

from bsha_cli.designs.families.stats import study as twin_studies
from tests.commands import bsha, info, stored, table, traits
from tests.lab import Lab, european_grm, simulated_grm

METHODS = {"unrelated": ("reml", "mmhe", "megha"), "twins": ("reml", "nnls", "falconer", "bayes-reml")}


def lab_of(design, shape):
    return Lab(shape, simulated_grm(400, 700) if design == "unrelated" else None, pedigree=(150, 150, 40, 10))


def fit(lab, columns, options=""):
    bsha("phenotypes -o phenotypes.h5 --table", lab.table("traits.csv", **columns))
    bsha("project relations.h5 phenotypes.h5 --covariates covariates.csv -o projected.h5", options)
    return {method: traits("projected.h5", f"--method {method}") for method in METHODS[info("projected.h5")["design"]]}


@pytest.mark.parametrize("design", METHODS)
def test_each_trait_is_its_own_complete_case_run(design):
    lab, rng = lab_of(design, (12, 1, 1)), np.random.default_rng(0)
    lab.table("covariates.csv", **(covariates := lab.covariates(rng)))
    values = lab.scanned(lab.values(0.5, rng), covariates, rng).astype(float)
    values[rng.random(values.shape) < 0.02] = np.nan
    values[rng.random(len(lab)) < 0.4, 1], values[covariates["site"] == 2, 2] = np.nan, np.nan
    columns = {f"t{number}": column for number, column in enumerate(values.T)}
    options = "--keep-related --pcs 0" if design == "unrelated" else "--twin-environment off"
    together = fit(lab, columns, options)
    assert info("projected.h5")["n_samples"] == len(lab)
    for name in ("t0", "t1", "t2"):
        for method, alone in fit(lab, {name: columns[name]}, options).items():
            shown = [column for column in alone if column != "logp_fdr"]
            np.testing.assert_allclose(together[method].loc[name, shown], alone.loc[name, shown], 0.01, 2e-3)


@pytest.mark.parametrize("design", METHODS)
def test_every_analysis_takes_a_table_with_gaps(design):
    lab, rng = lab_of(design, (10, 1, 1)), np.random.default_rng(1)
    values = lab.values(np.repeat([0.7, 0], 5), rng, fwhm=0, factors=0, c2=0.1).astype(float)
    values[rng.random(values.shape) < 0.2] = np.nan
    bsha("phenotypes -o phenotypes.h5 --table", lab.table("t.csv", **{f"t{n}": v for n, v in enumerate(values.T)}))
    lab.project(keep_related=design == "unrelated")
    bsha("estimate projected.h5 -o reml.h5")
    bsha("sample projected.h5 --iterations 600 --burn-in 200 -o sample.h5")
    for end in ("maps/h2_lower", "maps/h2_upper"):  # the sampler's come from its table
        np.testing.assert_allclose(stored("sample.h5", end), stored("reml.h5", end), atol=0.03)
    bsha("permute projected.h5 --permutations 200 -o permute.h5")
    assert stored("permute.h5", "selected")[:5].any() and not stored("permute.h5", "selected")[5:].any()
    bsha("compare projected.h5 -o compare.h5")
    assert info("compare.h5")["best"] in ("reml", "bsha")


@pytest.mark.verify
def test_all_the_mice_traits_at_once_match_gemma(data):
    folder = data / "geno_mouse"
    bsha("genotypes -o genotypes.h5 --bfile", folder / "mouse_hs1940")
    bsha("grm genotypes.h5 -o grm.h5")
    bsha("phenotypes -o phenotypes.h5 --table", folder / "pheno.tsv")
    bsha("project grm.h5 phenotypes.h5 --raw --keep-related --pcs 0 -o projected.h5")
    theirs = table(folder / "reml_gemma.tsv").query("model == 'intercept'").set_index("pheno")
    ours = traits("projected.h5").loc[theirs.index]
    assert ours.n.tolist() == theirs.n.tolist()
    np.testing.assert_allclose(ours.h2, theirs.h2_vg_over_vg_plus_ve, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("design", "exact"), [("unrelated", 0), ("twins", 200), ("twins", 0)])
@pytest.mark.parametrize("gap", [np.nan, 0])
def test_a_region_that_some_lack_keeps_its_level(design, exact, gap, monkeypatch):
    monkeypatch.setattr("bsha_cli.designs.families.stats.study.EXACT_PATTERNS", min(exact, twin_studies.EXACT_PATTERNS))
    lab, rng = lab_of(design, (12, 8, 8)), np.random.default_rng(2)
    images = scanned = lab.scanned(lab.values(0.6, rng, 0, 0, 0.1), lab.covariates(rng), rng, sites=False)
    options, methods = {"keep_related": design == "unrelated"}, ("reml", "smooth", "sample", METHODS[design][1])
    lab.project(images, **options)
    whole = {method: lab.h2(method)[:256].mean() for method in methods}
    scanned[rng.permutation(len(lab))[: len(lab) * 9 // 100], :256] = gap
    lab.project(scanned, **options)
    assert info("projected.h5")["n_samples"] == len(lab)
    assert {method: lab.h2(method)[:256].mean() for method in methods} == pytest.approx(whole, abs=0.025)


def test_zeros_and_codes_in_a_table_are_gaps_only_where_they_stand_apart(data):
    lab, rng = Lab((1, 1, 1), european_grm(data)), np.random.default_rng(3)
    first = np.arange(len(lab)) < 10
    columns = {
        "thickness": np.where(first, 0, rng.normal(2.5, 0.2, len(lab))),
        "iq": np.where(first, -9999, rng.normal(100, 15, len(lab))),
        "lesions": np.maximum(rng.normal(1, 1, len(lab)), 0),
        "change": np.where(first, 0, rng.normal(size=len(lab))),
        "ill": (rng.random(len(lab)) < 0.8).astype(int),
    }
    for options, counts in (("", [369, 369, 379, 379, 379]), ("--raw", [379] * 5)):
        bsha("phenotypes -o phenotypes.h5 --table", lab.table("traits.csv", **columns), options)
        bsha("project relations.h5 phenotypes.h5 --keep-related -o projected.h5", options)
        assert traits("projected.h5").n.tolist() == counts


def test_a_trait_that_no_mz_pair_has_is_left_out():
    lab, rng = lab_of("twins", (2, 1, 1)), np.random.default_rng(4)
    values = lab.values(0.5, rng)
    values[:300:2, 0] = np.nan
    bsha("phenotypes -o phenotypes.h5 --table", lab.table("traits.csv", a=values[:, 0], b=values[:, 1]))
    assert "Left out 1 trait ('a')" in bsha("project relations.h5 phenotypes.h5 -o projected.h5")
    assert traits("projected.h5").index.tolist() == ["b"]

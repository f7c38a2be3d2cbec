"""What a report says of models, samples and groups."""

from dataclasses import replace

import numpy as np
import pytest
from bs4 import BeautifulSoup

from bsha_cli import api
from bsha_cli.formats import Space
from bsha_cli.report.tables import region_means
from tests.commands import bsha
from tests.lab import Lab


def estimated(c2, *models):
    lab = Lab((6, 6, 6), pedigree=(300, 300, 0, 0))
    lab.project(lab.values(0.3, np.random.default_rng(0), c2=c2))
    return [api.load(api.estimate("projected.h5", f"{m}.h5", api.EstimateSettings(model=m))) for m in models]


def page_of(*results):
    return BeautifulSoup(api.report(results, "report.html").read_text("utf-8"), "html.parser")


def first_row(page):
    table = page.find("table")
    return dict(zip((th.text for th in table("th")), (td.text for td in table("td")), strict=False))


@pytest.mark.parametrize("c2", [0, 0.4])
def test_a_model_without_shared_environment_warns_where_there_is_some(c2):
    ace, *without = estimated(c2, "ace", "ae", "ade")
    assert "takes shared environment" not in repr(ace)
    for result in without:
        assert any("takes shared environment for genes" in each for each in result.warnings) == bool(c2)
        assert ("the ACE model fits better" in result.summary["finding"]) == bool(c2)
    assert ("takes shared environment" in bsha("estimate projected.h5 --model ae --method nnls -o n.h5")) == bool(c2)


def test_a_report_names_each_model_and_mixes_none():
    ace, ae, ce = estimated(0.4, "ace", "ae", "ce")
    page = page_of(ae, ace)
    assert [p.text.split(":")[0] for p in page.select(".finding p")] == ["AE", "ACE"]
    row = first_row(page)
    assert float(row["Mean h²"]) == pytest.approx(ae.summary["whole_h2"], abs=0.006) and float(row["Mean c²"]) == 0
    assert "those of REML (AE)" in page.text and "no bias" not in page.text
    assert float(first_row(page_of(ace, ae))["Mean c²"]) == pytest.approx(0.4, abs=0.1)
    text = page_of(ce).text
    assert "c² at the peak" in text and "h² at the peak" not in text and "Heritability was estimated" not in text


def test_a_report_counts_those_who_have_the_variable_and_names_it():
    lab, rng = Lab((6, 6, 6), pedigree=(100, 100, 0, 0)), np.random.default_rng(1)
    lab.project(lab.values(0.3, rng))
    status = np.where(np.arange(400) % 4, rng.choice(["AD", "NL"], 400), "")
    table = lab.table("t.csv", dx=status, score=rng.normal(size=400))
    for name in ("dx", "score"):
        bsha(f"associate projected.h5 --columns {name} --permutations 0 -o {name}.h5 --table", table)
    text = page_of("dx.h5", "score.h5").text
    assert "(AD against NL) was estimated in 300 people" in text and "100: they lack 'dx'" in text
    assert "Association, 'score'" in text and "'score' was estimated in 400 people" in text


def test_a_contrasts_report_tells_of_both_groups():
    lab, rng = Lab((6, 6, 6), pedigree=(100, 100, 0, 0)), np.random.default_rng(2)
    images, odd = lab.values(0.3, rng) + 10, lab.pedigree.family % 2 == 1
    images[np.flatnonzero(odd)[:2]] = 0
    lab.gather(images)
    for name, others in (("even", odd), ("odd", ~odd)):
        api.estimate(lab.project(without=np.flatnonzero(others)).replace(f"projected_{name}.h5"), f"{name}.h5")
    bsha("contrast even.h5 odd.h5 --permutations 0 -o contrast.h5")
    text = page_of("contrast.h5").text
    assert "The first group is that of even.h5, and the second that of odd.h5" in text
    assert "First group: None of the 200 scans" in text and "Second group: Of 200 scans" in text


def test_a_region_that_is_mostly_blank_has_no_mean():
    space = replace(Space.of_traits(list("abcdef")), region=np.repeat([0, 1], 3), region_names=["few", "most"])
    np.testing.assert_array_equal(region_means(space, np.array([1, np.nan, np.nan, 1, 2, np.nan])), [np.nan, 1.5])

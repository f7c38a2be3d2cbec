"""Several twin models of one study."""

import numpy as np
import pytest
from bs4 import BeautifulSoup

from bsha_cli import api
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

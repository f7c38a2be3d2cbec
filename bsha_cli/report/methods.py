"""The methods paragraph, from the settings that were really used."""

from collections.abc import Callable, Sequence

from bsha_cli.declarations.citations import CITATIONS
from bsha_cli.declarations.estimators import ESTIMATORS
from bsha_cli.formats.results import Result
from bsha_cli.formats.store import Step

Wording = Callable[[Step], str]


def steps_of(results: Sequence[Result]) -> list[Step]:
    """Each step behind the results, once, in order."""
    return list({step.fingerprint: step for result in results for step in result.history}.values())


def paragraph(results: Sequence[Result], wording: Wording) -> tuple[str, list[str]]:
    """The paragraph, and the references that it cites."""
    steps = steps_of(results)
    text = " ".join([*filter(None, map(wording, steps)), f"The software was bsha {steps[-1].versions['bsha']}."])
    known = {*CITATIONS, *(estimator.citation for estimator in ESTIMATORS.values() if estimator.citation)}
    return text, sorted(citation.reference for citation in known if citation.short in text)

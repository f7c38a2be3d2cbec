"""What a report shows of the people behind a result."""

from dataclasses import dataclass
from functools import cached_property

from bsha_cli.cohort import wording as quality
from bsha_cli.designs import Description, design_of
from bsha_cli.formats import Space, Step
from bsha_cli.report import figures


@dataclass(frozen=True)
class Sample:
    """What the template shows of the people of one `project`. Its sentences start with the `prefix`."""

    prefix: str
    project: Step
    space: Space

    @cached_property
    def design(self) -> Description:
        return design_of(self.project.summary["design"])().describe(self.project.facts)

    def relatedness(self) -> bytes:
        assert self.design.histogram
        return figures.histogram(*self.design.histogram)

    def quality(self) -> list[str]:
        return [self.prefix + text for text in quality.section(self.project.facts, self.space) if text]

    def distances(self) -> bytes | None:
        scans, axis = self.project.summary["scans"], "Distance in robust SDs; the last bar holds all beyond"
        return (
            figures.histogram(scans["distances"], scans["limit"], "failed", axis, "People")
            if scans["distances"]
            else None
        )

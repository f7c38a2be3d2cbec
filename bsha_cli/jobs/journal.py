"""What a step tells its user and keeps in its output's history."""

import re
import sys
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from logging import DEBUG, INFO
from typing import Any

from bsha_cli import __version__
from bsha_cli.common.errors import number_of
from bsha_cli.formats import Step, Tree
from bsha_cli.runtime import log

_LIBRARIES = ("numpy", "scipy", "numba", "h5py", "nibabel", "nilearn", "pgenlib", "cupy")


@dataclass
class Journal:
    """The record of this `step`, and those `upstream` of it."""

    step: Step
    upstream: list[Step] = field(default_factory=list)
    _hidden: set[str] = field(default_factory=set)

    def caution(self, text: str, private: str = "") -> None:
        """A warning that summary.json and the report repeat. What names a person is `private`, and only printed."""
        if text in self.step.cautions and not private:
            return
        log.warning(f"{text} {private}".rstrip().replace(" \n", "\n"))
        self.step.cautions.append(text)

    def lose(self, count: int, reason: str, quietly: bool = False) -> None:
        """Record people who are left out."""
        if count:
            log.log(DEBUG if quietly else INFO, f"Left out {number_of(count, 'people')}: {reason}.")
            self.step.losses.append({"count": int(count), "reason": reason})

    def inherit(self, history: list[Step]) -> None:
        known = {step.fingerprint for step in self.upstream}
        self.upstream += [step for step in history if step.fingerprint not in known]

    def hide_file_names(self, names: set[str], ids: Iterable[str]) -> None:
        """Keep out of the history any of the `names` that holds one of these IDs, as results carry it on."""
        for person in (person.removeprefix("sub-") for person in ids):
            for name in [name for name in names if person in name]:
                if len(person) > 3 or re.search(rf"(?<![^\W_]){re.escape(person)}(?![^\W_])", name):
                    self._hidden |= {name, f"{name.split('.')[0]}_"}  # the latter starts a headerless table's columns

    def _public(self, value: Any) -> Any:
        if isinstance(value, str):
            for name in sorted(self._hidden, key=len, reverse=True):
                value = value.replace(name, "column_" if name.endswith("_") else "an input")
        elif isinstance(value, dict):
            return {self._public(key): self._public(each) for key, each in value.items()}
        return [self._public(each) for each in value] if isinstance(value, list) else value

    def history(self, fingerprint: str) -> list[Tree]:
        versions = {name: getattr(sys.modules[name], "__version__", "") for name in _LIBRARIES if name in sys.modules}
        own = vars(self.step) | {"fingerprint": fingerprint, "versions": {"bsha": __version__} | versions}
        return [self._public(step) for step in (*map(asdict, self.upstream), own)]

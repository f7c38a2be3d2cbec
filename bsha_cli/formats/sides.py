"""Left and right in the names of regions and traits."""

import re
from collections import defaultdict
from collections.abc import Sequence

# As a word of its own, as in Precuneus_L or ctx-lh-insula; or run together, as in LeftHippocampus or HippocampusL.
_WORD = re.compile(r"(?<![^\W_])(?i:left|right|[lr]h?)(?![^\W_])|Left|Right|^(left|right)(?=[A-Z])|(?<=[a-z]{3})[LR]$")
_INITIAL = re.compile(r"^[LR](?=[a-zA-Z]{3})")  # ENIGMA's Lthal and Rthal


def side_of(name: str, pattern: re.Pattern[str] = _WORD) -> tuple[str, str]:
    """ "l", "r" or nothing, and the name without it."""
    if len(found := list(pattern.finditer(name))) != 1:
        return "", name
    rest = f"{name[: found[0].start()].rstrip(' _-.(')} {name[found[0].end() :].lstrip(' _-.)')}"
    return found[0][0][0].lower(), rest.strip()


def left_and_right(names: Sequence[str]) -> dict[str, tuple[int, int]]:
    """The places of each two names that differ only in their side, by what they share."""
    places: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for place, name in enumerate(names):
        side, rest = side_of(name) if side_of(name)[0] else side_of(name, _INITIAL)
        if side:
            places[rest or "hemisphere"].append((side, place))
    pairs = {rest: sorted(own) for rest, own in places.items() if sorted(side for side, _ in own) == ["l", "r"]}
    return {rest: (left, right) for rest, ((_, left), (_, right)) in pairs.items()}

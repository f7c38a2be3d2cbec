"""Tables of families: a long table, APACE's CSV, and the layouts of HCP and ABCD."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from bsha_cli.arrays import Array
from bsha_cli.errors import InputError, some
from bsha_cli.formats.people import People
from bsha_cli.formats.tables import MISSING, Table, simplified
from bsha_cli.limits import MAX_FAMILY_SIZE

_ZYGOSITY = {
    **dict.fromkeys(("mz", "mzf", "mzm", "mzff", "mzmm", "monozygotic", "identical"), "MZ"),
    **dict.fromkeys(("dz", "dzf", "dzm", "dzff", "dzmm", "dzos", "dos", "notmz", "dizygotic", "fraternal"), "DZ"),
    **dict.fromkeys(("", "nottwin", "nontwin", "sib", "sibling", "singleton", "single"), ""),
}
_SEXES = {"m": "male", "f": "female"}
Links = list[tuple[int, int]]


@dataclass(frozen=True)
class Families:
    """`pedigree` holds a number for each person under each of its names; see `stats.twins.pedigree`."""

    layout: str
    people: People
    names: list[str]  # of each person's family
    pedigree: dict[str, Array]
    unusable: dict[str, Array]  # masks of people to leave out, by the reason

    def usable(self, lose: Callable[[int, str], None]) -> Array:
        """The rows to use, in an order that does not depend on the table's."""
        for reason, mask in self.unusable.items():
            lose(int(mask.sum()), reason)
        order = self.people.canonical_order()
        return order[~np.any(list(self.unusable.values()), axis=0)[order]]


def read_families(table: Table) -> Families:
    size = len(table.people)
    family = _identifiers(table, "family", "family_id", "famid", "rel_family_id", "fam")
    if not any(family) and len(set(table.people.fid)) > 1:
        family = table.people.fid.tolist()
    family = ["" if name == "-9" else name for name in family]
    mother, father = (
        ["" if name in ("0", "-9") else name for name in _identifiers(table, f"{parent}_id", parent)]
        for parent in ("mother", "father")
    )
    sex = [_SEXES.get(label, label) for label in _labels(table, "sex", "gender")]
    if not any(family) and not any(mother):
        raise InputError(
            f"{table.path} has no column of families. It needs `family`, or `MotherID` and `FatherID`, "
            f"and has {some(table.columns, 10)}."
        )
    unusable = {"they are the parent of someone in the table": _parents(table.people, family, mother, father)}
    if table.named("genetic_zygosity_status_1"):
        layout, (clones, twins, relatives, contradictory, unknown) = "ABCD", _abcd_pairs(table, family)
        unusable["they are one of two relatives whose zygosity is not known"] = unknown
    else:
        layout, zygosity = _zygosity(table, bool(any(family)))
        clones, twins, contradictory = _labelled_pairs(table, zygosity, family, mother)
        relatives = twins
        _refuse_zero_for_unknown(table, family)
    contradictory += [a for a, b in clones if _differ(sex, a, b) or _differ(father, a, b)]
    names = [own or f"mother {parent}" for own, parent in zip(family, mother, strict=True)]
    if contradictory:
        named = some(dict.fromkeys(names[row] for row in sorted(contradictory)), 10)
        raise InputError(
            f"{table.path} gives contradictory zygosity in the families {named}: twins' labels "
            "disagree, or MZ twins differ in sex or father. Mend or remove their rows; the other families "
            "can still be analysed."
        )
    related = relatives + _links(family) + _links(mother) + _links(father)
    pedigree = {"family": _groups(related, size), "birth": _groups(twins, size), "clone": _groups(clones, size)}
    for name, column in (("mother", mother), ("father", father), ("sex", sex)):
        pedigree[name] = np.unique(["", *column], return_inverse=True)[1][1:]
    sizes = np.bincount(pedigree["family"])
    if sizes.max() > MAX_FAMILY_SIZE:
        raise InputError(
            f"{table.path} puts {sizes.max():,} people in the family of {table.people.iid[sizes.argmax()]}, past "
            f"bsha's limit of {MAX_FAMILY_SIZE}. Is a code for 'unknown' being read as a family or a parent?"
        )
    return Families(layout, table.people, names, pedigree, unusable)


def _parents(people: People, family: list[str], mother: list[str], father: list[str]) -> Array:
    """Who has a child in their own family. The model is of one generation, and would take them for siblings."""
    parents = {(own, parent) for column in (mother, father) for own, parent in zip(family, column, strict=True) if own}
    rows = zip(family, people.iid.tolist(), mother, father, strict=True)
    return np.array([(own, name) in parents and name not in theirs for own, name, *theirs in rows])


def _refuse_zero_for_unknown(table: Table, family: list[str]) -> None:
    sizes = Counter(filter(None, family))
    if (zeros := sizes.pop("0", 0)) > max([2, *sizes.values()]):
        raise InputError(
            f"{table.path} puts {zeros:,} people in family 0, more than in any other. If 0 means no family, leave "
            "those cells empty; if they are one family, give it another name."
        )


def _differ(column: Sequence[str], a: int, b: int) -> bool:
    return bool(column[a] and column[b] and column[a] != column[b])


def _identifiers(table: Table, *names: str) -> list[str]:
    cells = table.columns.get(table.named(*names) or "", [""] * len(table.people))
    return ["" if cell.casefold() in MISSING else cell for cell in cells]


def _labels(table: Table, *names: str) -> list[str]:
    name = table.named(*names)
    return table.labels(name).tolist() if name else [""] * len(table.people)


def _rows_by(keys: Iterable[Hashable]) -> list[list[int]]:
    """The rows that share each key that is not empty."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        if key:
            rows[key].append(row)
    return list(rows.values())


def _chain(rows: Sequence[int]) -> Links:
    return [(rows[0], row) for row in rows[1:]]


def _links(keys: Iterable[Hashable]) -> Links:
    return [link for rows in _rows_by(keys) for link in _chain(rows)]


def _groups(links: Links, size: int) -> Array:
    """For each row, the first row of the group that `links` join it to."""
    group, ends = np.arange(size), np.array(links, int).reshape(-1, 2).T
    while np.any(group[ends[0]] != group[ends[1]]):
        for end in ends:
            np.minimum.at(group, end, group[ends].min(axis=0))
        group = group[group]
    return group


def _zygosity(table: Table, has_families: bool) -> tuple[str, list[str]]:
    """The table's layout, and "MZ", "DZ" or empty text for each person. HCP's genotypes beat self-report."""
    hcp = [name for name in (table.named("ZygosityGT"), table.named("ZygositySR")) if name]
    columns = hcp or [name for name in [table.named("zygosity", "zyg")] if name]
    if not columns:
        raise InputError(
            f"{table.path} has no column `zygosity`, without which twins say nothing about heritability. "
            f"It has {some(table.columns, 10)}."
        )
    zygosity = [""] * len(table.people)
    for name in columns:
        for row, label in enumerate(table.labels(name)):
            if simplified(label) not in _ZYGOSITY or (label and not simplified(label)):
                raise InputError(
                    f"{table.path}, line {table.lines[row]}: {table.columns[name][row]!r} is not a zygosity. "
                    "Write MZ, DZ (or NotMZ), or for others NotTwin or nothing."
                )
            zygosity[row] = zygosity[row] or _ZYGOSITY[simplified(label)]
    return "HCP" if hcp else "long" if has_families else "APACE", zygosity


def _labelled_pairs(
    table: Table, zygosity: list[str], family: list[str], mother: list[str]
) -> tuple[Links, Links, list[int]]:
    """MZ links, twin links, and a row of each contradictory family, where each person has a label."""
    if lost := [row for row, label in enumerate(zygosity) if label and not (family[row] or mother[row])]:
        raise InputError(f"{table.path} gives no family for the twins {some(table.people.iid[lost])}.")
    births = zip(zygosity, family, mother, _identifiers(table, "pair", "pair_id", "twin_pair"), strict=True)
    clones, twins, contradictory = [], [], []
    for rows in _rows_by(label and tuple(birth) for label, *birth in births):
        mz, dz = ([row for row in rows if zygosity[row] == label] for label in ("MZ", "DZ"))
        if len(mz) > 3:
            raise InputError(
                f"{table.path}: the family of {some(table.people.iid[mz])} has {len(mz)} MZ twins. "
                "Add a column `pair` that tells its sets of twins apart."
            )
        if len(mz) == 1 and len(dz) == 1:
            contradictory += mz
        clones += _chain(mz)
        # A lone DZ beside an MZ pair is their triplet; two are a pair of their own.
        twins += _chain(mz + dz) if len(dz) == 1 else _chain(mz) + _chain(dz)
    return clones, twins, contradictory


def _abcd_pairs(table: Table, family: list[str]) -> tuple[Links, Links, Links, list[int], Array]:
    """MZ, twin and relative links, contradictory rows and unknown ones, where zygosity belongs to a pair."""
    row_of = {simplified(name).removeprefix("sub"): row for row, name in enumerate(table.people.iid.tolist())}
    status: dict[tuple[int, int], set[str]] = defaultdict(set)
    for number in range(1, 5):
        partners = _identifiers(table, f"genetic_paired_subjectid_{number}")
        codes = _labels(table, f"genetic_zygosity_status_{number}")
        for row, (partner, code) in enumerate(zip(partners, codes, strict=True)):
            if code not in ("", "-1", "1", "2", "3"):
                raise InputError(f"{table.path}, line {table.lines[row]}: {code!r} is not a zygosity (1, 2, 3, -1).")
            if (other := row_of.get(simplified(partner).removeprefix("sub"), row)) != row:
                status[min(row, other), max(row, other)].update({code} - {"", "-1"})
    known = {pair: codes for pair, codes in status.items() if codes}
    # Twins of unknown zygosity would pass for siblings, and the MZ among them for shared environment.
    reported = zip(family, _labels(table, "rel_relationship"), strict=True)
    doubtful = [*status, *_links(name if code in ("2", "3") else "" for name, code in reported)]
    typed = {row for pair in known for row in pair}
    unknown = np.zeros(len(family), bool)
    for pair in (pair for pair in doubtful if pair not in known and not typed.issuperset(pair)):
        unknown[max(pair, key=lambda row: (row not in typed, table.people.iid[row]))] = True
    clones = [pair for pair, codes in known.items() if "1" in codes]
    clone = _groups(clones, len(family))
    contradictory = [
        a for (a, b), codes in known.items() if (clone[a] == clone[b] and codes != {"1"}) or len(codes) > 1
    ]
    return (clones, [pair for pair, codes in known.items() if "3" not in codes], list(known), contradictory, unknown)

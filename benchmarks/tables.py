"""Tables of traits at ten times the size of QTIM's in both directions."""

import numpy as np

from benchmarks.common import print_table
from benchmarks.studies import arguments, bsha

PEOPLE, TRAITS = 11_350, 2750
OPTIONS = ("--memory 0.7", "--memory 0.5 --columns t1,t2")


def write_table(path):
    rng = np.random.default_rng(0)
    with path.open("w") as file:
        print("id", *(f"t{number}" for number in range(TRAITS)), sep="\t", file=file)
        for person in range(PEOPLE):
            print(f"p{person}", *rng.normal(50, 5, TRAITS).round(4).tolist(), sep="\t", file=file)


def main():
    folder = arguments(__doc__, ["tables"])[0] / "tables"
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / "traits.tsv").exists():
        write_table(folder / "traits.tsv")
    costs = {options: bsha(f"phenotypes --table traits.tsv {options} -o phenotypes.h5", folder) for options in OPTIONS}
    rows = [[f"`{options}`", f"{cost.wall:.1f}", f"{cost.gigabytes:.2f}"] for options, cost in costs.items()]
    print_table(["`phenotypes --table`", "seconds", "GB"], rows)


if __name__ == "__main__":
    main()

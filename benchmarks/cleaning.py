"""What `project` costs by default, with --raw, and with sites and gaps."""

from benchmarks.common import print_table
from benchmarks.studies import arguments, bsha, preparation, projected


def cost(command, folder):
    """The best of five, each without the last one's eigenvectors."""
    costs = []
    for _ in range(5):
        (folder / "projected.h5").unlink(missing_ok=True)
        costs.append(bsha(command, folder))
    best = min(costs, key=lambda each: each.wall)
    return f"{best.wall:.1f} / {best.gigabytes:.1f}"


def main():
    work, chosen = arguments(__doc__, ["tiny", "adni", "adni-lifelike", "twins"])
    rows = []
    for name in chosen:
        folder = projected(work, name)
        command = preparation(folder)[-1]
        rows.append([name, cost(command + " --raw", folder), cost(command, folder)])
    print_table(["seconds / GB", "--raw", "default"], rows)


if __name__ == "__main__":
    main()

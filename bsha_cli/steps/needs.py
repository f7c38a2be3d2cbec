"""The least memory, and the disk, that each step needs. With more memory, steps take larger blocks."""

from dataclasses import dataclass

_INTERPRETER = 250e6
_SMALL = 50e6  # what that has room for
_PER_VOXEL = {"sample": 2600, "estimate": 400, "smooth": 3400, "permute": 900, "compare": 5400}
_PER_VOXEL_FOR_TWINS = {"sample": 9000, "estimate": 400, "smooth": 9000, "permute": 3000, "compare": 14000}


@dataclass(frozen=True)
class Sizes:
    people: int = 0
    voxels: int = 0
    variants: int = 0
    twins: bool = False
    imported: bool = False  # the GRM
    smooth: bool = False  # the estimate
    table_bytes: int = 0  # of text, where the traits come from a table
    covariates: int = 0  # columns of the design
    absent: int = 0  # the most people who lack one trait of a table


def for_each_thread(command: str, sizes: Sizes) -> float:
    """Bytes that an analysis takes for each thread past the two that `needs` allows for."""
    return (needs(command, sizes)[0] - _INTERPRETER) / 3


def needs(command: str, sizes: Sizes) -> tuple[float, float]:
    """Bytes of memory and of disk."""
    people, voxels = float(sizes.people), float(sizes.voxels)
    matrix = 0.0 if sizes.twins else people**2
    if command == "genotypes":
        memory, disk = 150.0 * sizes.variants, 10.0 * sizes.variants
    elif command == "grm":
        memory, disk = 8 * matrix if sizes.imported else 12_000 * people, 4 * matrix
    elif sizes.table_bytes:
        memory, disk = max(sizes.table_bytes + (9 * voxels + 400) * people - 2 * _SMALL, 0), 8 * people * voxels
    elif command == "phenotypes":
        memory, disk = 200 * voxels, 4 * people * voxels
    elif command == "project":
        # The eigendecomposition holds three matrices of float64. With a GPU, copies on their way take as much.
        # The check of the scans comes first, and passes what is allowed for the interpreter only in a large study.
        memory = max(25 * matrix + 20_000 * people, 70_000 * people - 100e6) + (100 + people / 4) * voxels
        disk = 4 * (matrix + people * voxels)
    elif command in _PER_VOXEL:
        per_voxel = (_PER_VOXEL_FOR_TWINS if sizes.twins else _PER_VOXEL)["smooth" if sizes.smooth else command]
        # Past 6,000 unrelated people the grid of h² grows finer, to five times as many points.
        holds_tables = not sizes.twins and (sizes.smooth or command in ("sample", "compare"))
        fineness = min(max(people / 6000, 1), 5) if holds_tables else 1
        memory, disk = per_voxel * fineness * voxels + 20_000 * people, 100 * voxels
    else:
        memory, disk = 400 * voxels, 100 * voxels
    if command == "project" or (sizes.twins and command in _PER_VOXEL):
        memory += max(24 * sizes.covariates * (people + 3 * sizes.covariates * sizes.twins) - _SMALL, 0)
    if sizes.absent and not sizes.twins:
        memory += max(4 * matrix + 60 * sizes.absent * (people + sizes.absent) - _SMALL, 0)
    return _INTERPRETER + memory, disk

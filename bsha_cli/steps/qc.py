"""`bsha qc`: what `project` found in each scan and each voxel."""

from pathlib import Path

import numpy as np

from bsha_cli.common.errors import InputError
from bsha_cli.declarations.settings import Runtime, Settings
from bsha_cli.formats import PathLike, store
from bsha_cli.formats.folders import history_summary
from bsha_cli.formats.records import ProjectedFile
from bsha_cli.formats.tables import write_columns
from bsha_cli.formats.writers import write_map
from bsha_cli.jobs import Job
from bsha_cli.runtime import log


def qc(projected: PathLike, out: PathLike, settings: Settings = Settings(), *, runtime: Runtime = Runtime()) -> Path:
    """Write `people.tsv`, which holds IDs, and each voxel's mean, SD and coverage among the people analysed.

    Parameters
    ----------
    projected : The output of `bsha project`.
    out : The folder to write, whose path is returned.
    settings : Unused, as this command has none.
    runtime : Threads, memory and the like, which do not change the result.

    Examples
    --------
    >>> api.qc("projected.h5", "qc")
    """
    with Job("qc", out, settings, runtime, projected=projected) as job:
        file = job.open(projected, "projected")
        record = ProjectedFile.read(file)
        if record.quality is None:
            raise InputError(f"{projected} was written before bsha checked scans. Run `bsha project` again.")
        quality, space, facts, count, usable = (
            record.quality,
            record.space,
            file.step.summary,
            record.count,
            record.usable,
        )
        maps = {"mean": record.mean, "sd": record.sd, "coverage": count / facts["n_samples"]}
        summary = {"command": "qc", "kind": file.kind, "fingerprint": job.fingerprint}
        summary |= {name: facts[name] for name in ("n_samples", "n_voxels", "scans", "noise_ratios", "cleaning")}
        with job.output.folder(summary | history_summary(file.history)) as folder:
            write_columns(folder / "people.tsv", _people(quality))
            if space.is_image:
                for name, values in (maps | {"mask": usable}).items():
                    whole = np.zeros(space.grid.size, np.float32)
                    whole[quality["places"]] = values
                    write_map(folder, name, space.grid, whole)
            else:
                traits = {"trait": space.region_names, "n": count, **maps, "analysed": np.where(usable, "yes", "no")}
                write_columns(folder / "traits.tsv", traits)
        failed, checked = sum(facts["scans"]["failed"].values()), facts["scans"]["checked"]
        log.info(f"{failed:,} of {checked:,} people failed the checks. people.tsv holds IDs, so share it with care.")
    return job.out


def _people(quality: store.Tree) -> store.Tree:
    """The columns of people.tsv, with the failed first and then the furthest from the others."""
    people, measures = quality["people"], quality["measures"]
    columns = {
        **({"FID": people["fid"]} if len(set(people["iid"])) < len(people["iid"]) else {}),
        "id": people["iid"],
        "verdict": quality["verdict"],
        "reason": quality["reason"],
        "analysed": np.where(quality["analysed"], "yes", "no"),
        **{name: values.astype(float).round(4) for name, values in measures.items()},
        "same_as": quality["same_as"],
    }
    order = np.lexsort((-np.nan_to_num(measures["distance"]), quality["verdict"] != "failed"))
    return {name: values[order] for name, values in columns.items()}

"""A toy analysis with a signed map: how far each voxel's h² lies from the image's mean."""

from dataclasses import dataclass

from bsha_cli.declarations.options import option
from bsha_cli.declarations.settings import Runtime, Seeded
from bsha_cli.designs.projected import Projected, counted, write_result
from bsha_cli.formats.styles import Style
from bsha_cli.jobs import Job
from bsha_cli.stats.permutation import FamilyWiseTests, generators
from bsha_cli.stats.pvalues import SIGNIFICANT


@dataclass(frozen=True, kw_only=True)
class ExcessSettings(Seeded):
    level: float = option(0.2, "The h² to compare with.", minimum=0)


def excess(projected, out, settings, *, runtime=Runtime()):
    with Job("excess", out, settings, runtime, projected=projected) as job:
        data = Projected.open(job)
        study = data.study()
        difference, noise = study.moments()[:, 0] - settings.level, study.moment_noise(generators(1, range(39)))
        tests = FamilyWiseTests(difference / noise.std(axis=0), data.anatomy.graph, 0.01, signed=True)
        maps = {"excess": difference, "logp_tfce": tests.maps(*tests.tally(noise / noise.std(axis=0)))["logp_tfce"]}
        selected = maps["logp_tfce"] >= SIGNIFICANT
        job.summary.update(method="excess", selection="TFCE", finding=f"{counted(selected, data.space)} differ.")
        write_result(job, data.space, maps, selected, {"excess": Style("excess h²", None, signed=True)})
    return job.out


def methods(facts):
    return f"Each h² was compared with {facts['level']}."

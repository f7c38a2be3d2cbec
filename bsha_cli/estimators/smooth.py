"""h² pooled over space."""

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import EstimateSettings
from bsha_cli.jobs import Job
from bsha_cli.runtime import log
from bsha_cli.stats.smooth import Pooling
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.study import Study


def fit(study: Study, anatomy: Anatomy, job: Job[EstimateSettings]) -> dict[str, Array]:
    pooling = Pooling.of(study, anatomy, job.settings.seed, None if job.settings.fwhm == "auto" else job.settings.fwhm)
    job.summary.update(fwhm=pooling.fwhm, adaptive=pooling.adaptive)
    narrowing = ", narrowing where the map changes sharply" if pooling.adaptive else ""
    log.info(f"Pooling over a width (FWHM) of {pooling.fwhm:.1f} mm{narrowing}.")
    return pooling.maps()

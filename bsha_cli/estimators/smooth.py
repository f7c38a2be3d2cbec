"""h² pooled over space."""

from bsha_cli.common.arrays import Array
from bsha_cli.declarations.settings import EstimateSettings
from bsha_cli.jobs import Job
from bsha_cli.runtime import log
from bsha_cli.stats.pooling.smooth import Pooling
from bsha_cli.stats.spatial.anatomy import Anatomy
from bsha_cli.stats.study import Study


def fit(study: Study, anatomy: Anatomy, job: Job[EstimateSettings]) -> dict[str, Array]:
    pooling = Pooling.of(study, anatomy, job.settings.seed, None if job.settings.fwhm == "auto" else job.settings.fwhm)
    if pooling.fwhm is None:
        job.summary["fwhm"] = fwhm = float(pooling.scales[0].widths[pooling.pyramids[0].best_width])
        job.summary["description"] = (
            "pooling the unclipped moment estimate over a pyramid of smoothing widths, each kept where its local "
            "energy passed that of bootstrapped noise"
        )
        log.info(f"Pooling over many widths, narrower at edges. The best single width (FWHM) would be {fwhm:.1f} mm.")
    return pooling.maps()

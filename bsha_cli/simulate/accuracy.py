"""How near a map came to the truth."""

import numpy as np

from bsha_cli.common.arrays import Array


def accuracy(maps: dict[str, Array], selected: Array, truth: Array) -> dict[str, float]:
    """The paper's measures, and the coverage of heritable voxels' intervals; each only where it is defined."""
    heritable, measures = truth > 0, {"rmse_of_zeros": np.sqrt(np.mean(truth**2))}
    if "h2" in maps:
        measures["rmse"] = np.sqrt(np.mean((maps["h2"] - truth) ** 2))
    if not heritable.all():
        measures["specificity"] = 1 - selected[~heritable].mean()
    if heritable.any():
        measures["sensitivity"] = selected[heritable].mean()
        if "h2_lower" in maps:
            measures["coverage"] = np.mean(((maps["h2_lower"] <= truth) & (truth <= maps["h2_upper"]))[heritable])
    return {name: float(value) for name, value in measures.items()}

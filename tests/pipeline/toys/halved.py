"""A toy estimator: half of REML's h²."""


def fit(study, block, settings):
    maps = study.reml_maps(block)
    return {"h2": maps["h2"] / 2, "lrt": maps["lrt"]}

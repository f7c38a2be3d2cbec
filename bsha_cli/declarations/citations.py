"""The papers that the report's methods paragraph may cite."""

from typing import NamedTuple


class Citation(NamedTuple):
    """The report lists the `reference` wherever its paragraph holds the `short` form."""

    short: str
    reference: str


CHEN = Citation(
    "Chen et al.",
    "Chen X, Nichols T, Viding E, Jones A. Heritability estimation by non-negative least squares for fMRI data. "
    "Poster.",
)
GE_2015 = Citation(
    "Ge et al. 2015",
    "Ge T, Nichols TE, Lee PH, et al. (2015). Massively expedited genome-wide heritability analysis (MEGHA). "
    "PNAS 112, 2479–2484.",
)
GE_2017 = Citation(
    "Ge et al. 2017",
    "Ge T, Chen C-Y, Neale BM, Sabuncu MR, Smoller JW (2017). Phenome-wide heritability analysis of the UK Biobank. "
    "PLoS Genetics 13, e1006711.",
)
SMITH = Citation(
    "Smith and Nichols 2009", "Smith SM, Nichols TE (2009). Threshold-free cluster enhancement. NeuroImage 44, 83–98."
)
YANG = Citation(
    "Yang et al. 2011",
    "Yang J, Lee SH, Goddard ME, Visscher PM (2011). GCTA: a tool for genome-wide complex trait analysis. "
    "American Journal of Human Genetics 88, 76–82.",
)
ZHAO = Citation(
    "Zhao et al. 2020",
    "Zhao Y, Li T, Zhu H (2020). Bayesian sparse heritability analysis with high-dimensional neuroimaging "
    "phenotypes. Biostatistics.",
)
CITATIONS = (CHEN, GE_2015, GE_2017, SMITH, YANG, ZHAO)

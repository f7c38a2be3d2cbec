"""The Python interface: one function for each command, and the settings that they take.

    from bsha_cli import api
    api.sample("projected.h5", "posterior.h5", api.SamplerSettings(burn_in=500))

Messages go to the logger "bsha". Bad data raise `InputError`, and bad settings `UsageError`.
"""

from bsha_cli.errors import BshaError, InputError, UsageError
from bsha_cli.pipeline.run import run
from bsha_cli.settings import (
    AtlasSettings,
    CompareSettings,
    EstimateSettings,
    FamilySettings,
    GenotypeSettings,
    PermuteSettings,
    PhenotypeSettings,
    ProjectSettings,
    Runtime,
    SamplerSettings,
    SimulateSettings,
)
from bsha_cli.steps.atlas import atlas
from bsha_cli.steps.compare import compare
from bsha_cli.steps.estimate import estimate
from bsha_cli.steps.families import families
from bsha_cli.steps.genotypes import genotypes
from bsha_cli.steps.grm import grm
from bsha_cli.steps.info import info
from bsha_cli.steps.maps import maps
from bsha_cli.steps.merge import merge
from bsha_cli.steps.permute import permute
from bsha_cli.steps.phenotypes import phenotypes
from bsha_cli.steps.project import project
from bsha_cli.steps.qc import qc
from bsha_cli.steps.report import report
from bsha_cli.steps.sample import sample
from bsha_cli.steps.sensitivity import sensitivity
from bsha_cli.steps.simulate import simulate

__all__ = [
    "AtlasSettings",
    "BshaError",
    "CompareSettings",
    "EstimateSettings",
    "FamilySettings",
    "GenotypeSettings",
    "InputError",
    "PermuteSettings",
    "PhenotypeSettings",
    "ProjectSettings",
    "Runtime",
    "SamplerSettings",
    "SimulateSettings",
    "UsageError",
    "atlas",
    "compare",
    "estimate",
    "families",
    "genotypes",
    "grm",
    "info",
    "maps",
    "merge",
    "permute",
    "phenotypes",
    "project",
    "qc",
    "report",
    "run",
    "sample",
    "sensitivity",
    "simulate",
]

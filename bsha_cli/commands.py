"""Every command's inputs and settings. The command line, configs and the reference page are made from these."""

from dataclasses import dataclass

from bsha_cli import settings
from bsha_cli.options import Settings


@dataclass(frozen=True)
class Input:
    """A path that a command takes. `words` may stand in its place; only paths that are `read` affect results."""

    name: str
    help: str
    metavar: str = "FILE"
    positional: bool = False
    required: bool = False
    multiple: bool = False
    words: tuple[str, ...] = ()
    read: bool = True
    one_of: str = ""  # inputs with the same word here are alternatives

    @property
    def key(self) -> str:
        """Its name in a config."""
        return self.name.rstrip("_")


@dataclass(frozen=True)
class Command:
    """`splits` says what `--part` divides, where it does."""

    name: str
    inputs: tuple[Input, ...]
    settings: type[Settings] = Settings
    output: str = "FILE.h5"
    splits: str = ""


def _argument(name: str, help: str, multiple: bool = False) -> Input:
    return Input(name, help, name.upper(), positional=True, required=True, multiple=multiple)


_PROJECTED = _argument("projected", "The output of `bsha project`.")
_LISTS = (Input("keep", "Use only the people in this list."), Input("remove", "Leave out the people in this list."))
_TWICE = "Give it twice for two hemispheres."
_FILESETS = "Repeat it, or put {chr} in it, for one fileset a chromosome."

_ALL = (
    Command(
        "genotypes",
        (
            Input(
                "bfile", f"Prefix of .bed, .bim and .fam files. {_FILESETS}", "PREFIX", multiple=True, one_of="source"
            ),
            Input(
                "pfile",
                f"Prefix of .pgen, .pvar and .psam files. {_FILESETS}",
                "PREFIX",
                multiple=True,
                one_of="source",
            ),
            *_LISTS,
        ),
        settings.GenotypeSettings,
    ),
    Command(
        "grm",
        (
            Input("genotypes", "The output of `bsha genotypes`.", "GENOTYPES", positional=True, one_of="source"),
            Input("import_", "A GRM from GCTA or plink2, in place of genotypes.", one_of="source"),
            Input("gcta", "Also write PREFIX.grm.bin, .grm.N.bin and .grm.id.", "PREFIX", read=False),
        ),
        splits="bands of rows",
    ),
    Command(
        "families",
        (_argument("table", "ID, family and zygosity; or APACE's, HCP's, ABCD's or SOLAR's layout."),),
        settings.FamilySettings,
    ),
    Command(
        "atlas",
        (
            Input("atlas", f"aal90, or a label image. {_TWICE}", "aal90|FILE", multiple=True, words=("aal90",)),
            Input("labels", "A table of the atlas's codes and names."),
            Input("mask", f"Use only these voxels; alone, they are one region. {_TWICE}", multiple=True),
            Input("like", f"One of the study's images, whose grid to use. {_TWICE}", "IMAGE", multiple=True),
            Input("mesh", f"The mesh of a surface. {_TWICE}", multiple=True),
            Input(
                "connectivity",
                "A matrix of connections between regions, or adjacent for regions that touch.",
                "FILE|adjacent",
                words=("adjacent",),
            ),
        ),
        settings.AtlasSettings,
    ),
    Command(
        "phenotypes",
        (
            Input("atlas", "The output of `bsha atlas`."),
            Input("list_", "A table of IDs and image paths (two paths for two hemispheres).", "TABLE", one_of="source"),
            Input(
                "pattern",
                "Image paths with {id}, and {hemi} for hemispheres; * matches anything.",
                "PATTERN",
                one_of="source",
            ),
            Input("stack", f"One file with an image for each person. {_TWICE}", multiple=True, one_of="source"),
            Input("ids", "The people of --stack, in order."),
            Input("table", "A table of traits, in place of images.", "TABLE", one_of="source"),
        ),
        settings.PhenotypeSettings,
    ),
    Command(
        "project",
        (
            _argument("relations", "The output of `bsha grm` or `bsha families`."),
            _argument("phenotypes", "The output of `bsha phenotypes`."),
            Input("covariates", "A table of covariates. Repeat it for several.", "TABLE", multiple=True),
            *_LISTS,
            Input("reuse", "An earlier output in another folder, whose eigenvectors may serve.", read=False),
        ),
        settings.ProjectSettings,
        splits="voxels",
    ),
    Command("qc", (_PROJECTED,), output="DIR"),
    Command("sample", (_PROJECTED,), settings.SamplerSettings, splits="chains"),
    Command("estimate", (_PROJECTED,), settings.EstimateSettings, splits="voxels"),
    Command(
        "permute",
        (_PROJECTED, Input("within", f"Test and correct only inside this mask. {_TWICE}", "MASK", multiple=True)),
        settings.PermuteSettings,
        splits="permutations",
    ),
    Command("compare", (_PROJECTED,), settings.CompareSettings),
    Command(
        "sensitivity",
        (_argument("posteriors", "Outputs of `bsha sample`; the first is the baseline.", multiple=True),),
        output="FILE.tsv",
    ),
    Command(
        "maps",
        (
            _argument("result", "The output of `bsha sample`, `estimate`, `permute` or `compare`."),
            Input("truth", "The true map of a simulation, to measure the result against.", "IMAGE"),
        ),
        output="DIR",
    ),
    Command(
        "report",
        (_argument("results", "Outputs of `bsha sample`, `estimate`, `permute` or `compare`.", multiple=True),),
        output="FILE.html",
    ),
    Command("simulate", (), settings.SimulateSettings, output="DIR"),
    Command("merge", (_argument("parts", "Every part.", multiple=True),)),
)
COMMANDS = {command.name: command for command in _ALL}

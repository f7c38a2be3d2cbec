"""Outside files, and our own HDF5 store."""

from bsha_cli.formats.files import PathLike, atomic_output, draft_of
from bsha_cli.formats.grids import CiftiGrid, Grid, SurfaceGrid, TraitGrid, VolumeGrid
from bsha_cli.formats.people import People
from bsha_cli.formats.results import Result
from bsha_cli.formats.space import Space
from bsha_cli.formats.store import Step, Stored, Tree
from bsha_cli.formats.styles import STANDARD, Style

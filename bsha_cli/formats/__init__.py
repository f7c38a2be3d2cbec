"""Outside files, and our own HDF5 store."""

from bsha_cli.formats.files import PathLike
from bsha_cli.formats.people import People
from bsha_cli.formats.space import Space
from bsha_cli.formats.store import Step, Stored, Tree

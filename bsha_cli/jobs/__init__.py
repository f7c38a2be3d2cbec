"""What every step does around its own work."""

from bsha_cli.jobs.job import Job
from bsha_cli.jobs.outputs import refuse_input
from bsha_cli.jobs.provenance import Paths, as_paths, digest
from bsha_cli.jobs.room import SMALL

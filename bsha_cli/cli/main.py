"""The `bsha` command. Nothing heavy is imported until a step runs, so that help is instant."""

import atexit
import gc
import os
from typing import Any

import click

from bsha_cli import __version__
from bsha_cli.declarations.commands import SUMMARIES


class _Commands(click.Group):
    """Builds only the command that is asked for."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(SUMMARIES)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(SUMMARIES.items())

    def get_command(self, ctx: click.Context, cmd_name: str) -> Any:
        from bsha_cli.cli.builders import build
        from bsha_cli.cli.make import make

        if cmd_name == make.name:
            return make
        return build(cmd_name) if cmd_name in SUMMARIES else None


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="bsha")
def main() -> None:
    """Map how heritable each voxel of the brain is, from genotypes or twins.

    \b
    genotypes ─ grm ─────┐              ┌─ sample ───┐
         or    families ─┼─ project ────┼─ estimate ─┼─ maps, report
    atlas ─ phenotypes ──┘              ├─ permute ──┤
                                        └─ compare ──┘

    Exit codes: 0 done, 1 bad data, 2 bad usage, 130 interrupted.
    """
    # Steps give BLAS threads when it needs them; started at import, they would only spin.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    atexit.register(gc.freeze)  # spares a last collection of numba's many objects

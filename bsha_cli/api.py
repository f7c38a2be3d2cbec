"""The Python interface: one function for each command, and the settings that they take.

    from bsha_cli import api
    api.sample("projected.h5", "posterior.h5", api.SamplerSettings(burn_in=500))

Messages go to the logger "bsha". Bad data raise `InputError`, and bad settings `UsageError`.
"""

from bsha_cli.common.errors import BshaError, InputError, UsageError
from bsha_cli.declarations.commands import COMMANDS
from bsha_cli.declarations.settings import Runtime, Settings
from bsha_cli.pipeline.run import run
from bsha_cli.steps.info import info

_PUBLIC = [BshaError, InputError, UsageError, Runtime, run, info]
_PUBLIC += [getattr(command.step, name) for name, command in COMMANDS.items()]
_PUBLIC += [command.settings for command in COMMANDS.values() if command.settings is not Settings]
globals().update({each.__name__: each for each in _PUBLIC})
__all__ = sorted(each.__name__ for each in _PUBLIC)

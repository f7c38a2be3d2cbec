"""Each way of relating people has a package here. The rest of bsha knows a design only as a `Design`."""

from bsha_cli.designs.design import RELATIONS, Description, Design, Sizes, design_of
from bsha_cli.designs.outline import Outline

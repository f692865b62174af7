"""The Arm NN parser. Importing a family of handlers registers its layers."""

from armconv.parsers.armnn import elementwise, linear, movement, recurrent, reduction, spatial  # noqa: F401
from armconv.parsers.armnn.importer import parse, supported_operators

__all__ = ["parse", "supported_operators"]

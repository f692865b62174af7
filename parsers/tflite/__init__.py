"""The TensorFlow Lite parser. Importing a family of handlers registers its operators."""

from armconv.parsers.tflite import elementwise, linear, movement, spatial  # noqa: F401
from armconv.parsers.tflite.importer import parse
from armconv.parsers.tflite.registry import supported_operators

__all__ = ["parse", "supported_operators"]

"""Post-training quantisation: a float model and samples of its inputs become an 8-bit model."""

from armconv.quantizer.api import quantize
from armconv.quantizer.quantizer import BudgetError
from armconv.quantizer.report import LayerReport, QuantizationReport

__all__ = ["BudgetError", "LayerReport", "QuantizationReport", "quantize"]

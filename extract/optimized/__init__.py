"""Conversions that speed up inference: int8, weight packing, half precision and folding."""

"""The stages of the pipeline, one module each. `graph.stage.Stage` describes the interface."""

import pkgutil
from importlib import import_module

from vqaflow.pipeline.graph.stage import STAGE_CLASSES, Stage


def load_stage_classes() -> list[type[Stage]]:
    """Import every module of this package, and return all stage classes, upstream ones first."""
    for module in pkgutil.iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")
    return list(STAGE_CLASSES)

"""Checks that a custom image encoder has the code with which a stored model was trained."""

from vqaflow.pipeline.cache.class_hash import hash_class
from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.settings.components import IMAGE_ENCODERS
from vqaflow.pipeline.settings.registry import get_component_label


def require_same_encoder_code(name: str, stored_hash: str | None) -> None:
    """Raise `PipelineError` if the code of the custom encoder `name` differs from `stored_hash`.

    An encoder whose settings declare a `version` is identified by that, through its `weights_id`.
    """
    if stored_hash in (None, IMAGE_ENCODERS.hash_code(name)):
        return
    encoder_class = IMAGE_ENCODERS.load(name)
    settings_class = encoder_class.Settings
    is_custom = not settings_class.__module__.startswith("vqaflow.")
    if is_custom and vars(settings_class).get("version") is not None:
        return
    if stored_hash == hash_class(encoder_class, follow_indirect=False):
        return
    raise PipelineError(
        f"The code of the image encoder {get_component_label(name)} has changed since this model "
        "was trained, so its features would give wrong answers. Pass the original code with "
        "--detector, or retrain the model. If the features are unchanged, as after an upgrade of "
        "Python, declare `version = 1` in the encoder's Settings class."
    )

import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.resolve import resolve_settings


def test_resolve_settings_defaults_to_siglip_for_custom_data_only():
    [custom] = resolve_settings({"dataset": "custom"})
    [paper] = resolve_settings({"dataset": "vqa2"})
    assert custom.question_model == custom.answer_model == custom.detector.detector_weights
    assert (paper.detector.detector, paper.question_model) == ("bottom-up", None)
    assert (paper.training.held_out, paper.model.box_positions) == (0, False)


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ({"question_encoder": "frozen"}, "--text-model"),
        ({"match_answers": True}, "--detector siglip"),
        ({"detector": "siglip", "glove": "6B"}, "--glove none"),
        ({"detector": "siglip", "masked_words": 0.1}, "--masked-words 0"),
    ],
    ids=str,
)
def test_resolve_settings_rejects_incompatible_text_flags(flags, hint):
    with pytest.raises(PipelineError, match=hint):
        resolve_settings(flags)


def test_resolve_settings_uses_bert_as_text_model_unless_fine_tuned(caplog):
    [frozen] = resolve_settings({"model": "mlin-bert", "bert": "some/bert", "detector": "siglip"})
    [fine_tuned] = resolve_settings({"model": "mlin-bert", "bert_rate": 0.1})
    assert (frozen.question_model, fine_tuned.question_model) == ("some/bert", None)
    assert "ignored" not in caplog.text

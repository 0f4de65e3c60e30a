from pathlib import Path

import pytest

from vqaflow.pipeline.errors import PipelineError
from vqaflow.pipeline.graph.plan import make_plans
from vqaflow.pipeline.graph.resolve import resolve_settings


def test_eval_split_defaults_to_test_when_training_on_val():
    [settings] = resolve_settings({"dataset": "vqa2", "train_splits": "val+train"})
    assert (settings.data.train_splits, settings.data.eval_split) == (("train", "val"), "test")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"model": "mlim"}, "--model mlim: choose from mlin, mlin-bert, qbn, mcan"),
        ({"dataset": "vqa"}, "--dataset vqa: choose from easy-vqa, vqa2, tdiuc"),
        ({"epoch": "3"}, "Did you mean epochs?"),
        ({"epochs": "0"}, "--epochs 0: Input should be greater than or equal to 1"),
        ({"learning_rate": "nan"}, "--learning-rate nan"),
        ({"rate_schedule": "linear"}, "--rate-schedule linear"),
        ({"train_splits": "train+val", "eval_split": "val"}, "among --train-splits"),
        ({"word_width": "20"}, "multiple of 8"),
        ({"model": "mlin-bert", "glove": "6B", "bert_rate": 1}, "--glove 6B does not apply"),
        ({"detector": "siglip", "masked_words": 0.1}, "--masked-words 0.1 needs a trainable"),
        ({"match_answers": True}, "--detector detr has none"),
    ],
)
def test_validation_error_names_flag_and_choices(flags, message):
    with pytest.raises(PipelineError) as error:
        resolve_settings(flags)
    assert message in str(error.value)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"train_splits": "train+test"}, "no split test"),
        ({"train_splits": "train+vg"}, "no split vg"),
        ({"dataset": "vqa2", "train_splits": "train+test"}, "--train-splits test"),
    ],
)
def test_train_splits_rejects_missing_or_unlabeled_split(flags, message):
    with pytest.raises(PipelineError, match=message):
        make_plans(resolve_settings(flags))


@pytest.mark.parametrize("text", ["[qbm]\nblocks = 2", "[qbn]\nblock = 2", "epochs: 2"])
def test_config_file_error_names_file(text):
    Path("run.toml").write_text(text)
    with pytest.raises(PipelineError, match=r"run\.toml"):
        resolve_settings({}, "run.toml")

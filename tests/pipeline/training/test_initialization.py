from pathlib import Path

import pytest

from tests.support.training import prepare_training
from vqaflow.pipeline.training.initialization import initialize_model


@pytest.mark.parametrize("model", ["mlin", "qbn"])
def test_initialize_model_loads_glove_vectors(model):
    Path("glove.txt").write_text("red 1 2 3\ncolour 4 5 6\n")
    settings, data = prepare_training(Path("glove.txt"), model=model)
    embedding = initialize_model(settings, data, feature_width=8).question_encoder.embedding
    assert embedding.weight[data.words.index("colour")].tolist() == [4, 5, 6]

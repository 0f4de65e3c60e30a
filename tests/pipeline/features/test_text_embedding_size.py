import json

import pytest

from vqaflow.pipeline.features.text_embedding_size import estimate_embedding_bytes


@pytest.mark.parametrize(
    ("config", "width"),
    [({"hidden_size": 32}, 32), ({"text_config": {"hidden_size": 16}}, 16), ({}, 768)],
)
def test_estimate_embedding_bytes_counts_distinct_truncated_texts(config, width, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(config))
    texts = ["Is it red?", "Is it red?", "word " * 100]
    row_count = (3 + 1) + (14 + 1)
    assert estimate_embedding_bytes(str(tmp_path), texts, 14) == row_count * width * 2

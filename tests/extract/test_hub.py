from unittest.mock import Mock

import pytest
from huggingface_hub.errors import GatedRepoError

from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.hub import fetch_hub_file, load_pretrained

GATED_HINT = r"huggingface\.co/owner/gated, then run `hf auth login`"


def make_gated_error():
    return GatedRepoError("401 Client Error", response=Mock(headers={}))


def test_fetch_hub_file_explains_gated_repository(monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", Mock(side_effect=make_gated_error()))
    with pytest.raises(CheckpointError, match=GATED_HINT):
        fetch_hub_file("owner/gated@v1", "config.json")


def test_load_pretrained_explains_gated_repository():
    error = OSError("cannot load")
    error.__cause__ = make_gated_error()
    with pytest.raises(CheckpointError, match=GATED_HINT):
        load_pretrained(Mock(from_pretrained=Mock(side_effect=error)), "owner/gated")

from typing import Any, NamedTuple

import pytest

from tests.support.tiny_hub import write_siglip


class SavedModel(NamedTuple):
    directory: str
    reference: Any  # the transformers model with the same weights


@pytest.fixture(scope="session")
def siglip(tmp_path_factory):
    directory = tmp_path_factory.mktemp("siglip")
    return SavedModel(str(directory), write_siglip(directory))

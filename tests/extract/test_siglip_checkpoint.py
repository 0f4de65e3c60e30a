import hashlib
import json
import shutil
from pathlib import Path

import pytest
from safetensors.torch import load_file, save_file

from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.image.siglip_tower import load_image_tower
from vqaflow.extract.siglip_checkpoint import hash_siglip_weights


@pytest.fixture
def directory(siglip):
    return shutil.copytree(siglip.directory, Path("copy"))


def test_hash_siglip_weights_is_sha256_of_file(siglip):
    content = Path(siglip.directory, "model.safetensors").read_bytes()
    assert hash_siglip_weights(siglip.directory) == hashlib.sha256(content).hexdigest()


def test_load_tower_weights_rejects_truncated_file(directory):
    path = directory / "model.safetensors"
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(CheckpointError, match=r"model\.safetensors is corrupt"):
        load_image_tower(str(directory))


def test_load_tower_weights_rejects_missing_tensor(siglip, directory):
    tensors = load_file(Path(siglip.directory, "model.safetensors"))
    del tensors["vision_model.encoder.layers.1.mlp.fc2.bias"]
    save_file(tensors, directory / "model.safetensors")
    with pytest.raises(CheckpointError, match=r"layers\.1\.feed_forward\.fc2\.bias"):
        load_image_tower(str(directory))


def test_load_tower_weights_rejects_shape_that_differs_from_config(directory):
    config = json.loads((directory / "config.json").read_text())
    config["vision_config"]["intermediate_size"] = 64
    (directory / "config.json").write_text(json.dumps(config))
    with pytest.raises(CheckpointError, match=r"no tensor of shape \(64, 32\)"):
        load_image_tower(str(directory))

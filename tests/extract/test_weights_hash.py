import hashlib
from pathlib import Path
from unittest.mock import Mock

import pytest

from vqaflow.extract import weights_hash
from vqaflow.extract.weights_hash import hash_weights_file, is_same_weights

CONTENT = b"weights" * 1000
SHA256 = hashlib.sha256(CONTENT).hexdigest()
OTHER_HASH = "a" * 64


@pytest.fixture(autouse=True)
def _empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(weights_hash, "_hashed_files", {})


def write_blob(name):
    Path(name).write_bytes(CONTENT)
    Path("model.safetensors").symlink_to(name)
    return Path("model.safetensors")


def test_hash_weights_file_ignores_blob_name():
    assert hash_weights_file(write_blob(OTHER_HASH)) == SHA256
    weights_hash._hashed_files.clear()  # as in a new process
    assert is_same_weights(OTHER_HASH, SHA256)
    assert is_same_weights(f"{SHA256} version 2", f"{OTHER_HASH} version 2")
    assert not is_same_weights(f"{SHA256} version 2", OTHER_HASH)
    assert not is_same_weights("b" * 64, SHA256)


def test_is_same_weights_accepts_xet_hash_of_other_machine():
    hf_xet = pytest.importorskip("hf_xet")
    hash_weights_file(write_blob(SHA256))
    [info] = hf_xet.hash_files([SHA256])
    assert info.hash != SHA256
    assert is_same_weights(SHA256, info.hash)


def test_hash_weights_file_reads_unchanged_file_once(monkeypatch):
    path = write_blob("blob")
    hash_weights_file(path)
    weights_hash._hashed_files.clear()
    hash_file = Mock(wraps=weights_hash.hash_file)
    monkeypatch.setattr(weights_hash, "hash_file", hash_file)
    assert hash_weights_file(path) == SHA256
    hash_file.assert_not_called()
    path.write_bytes(b"edited")
    assert hash_weights_file(path) == hashlib.sha256(b"edited").hexdigest()

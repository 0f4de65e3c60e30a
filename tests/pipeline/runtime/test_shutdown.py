import sys
from unittest.mock import Mock

from vqaflow.pipeline.runtime.shutdown import freeze_objects


def test_freeze_objects_is_skipped_with_triton(monkeypatch):
    freeze = Mock()
    monkeypatch.setattr("gc.freeze", freeze)
    monkeypatch.setitem(sys.modules, "triton", Mock())
    freeze_objects()
    freeze.assert_not_called()
    monkeypatch.delitem(sys.modules, "triton")
    freeze_objects()
    freeze.assert_called_once()

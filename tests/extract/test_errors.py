import pytest

from vqaflow.extract.config.bottom_up import BottomUpSettings
from vqaflow.extract.config.siglip import SiglipSettings
from vqaflow.extract.errors import CheckpointError
from vqaflow.extract.hub import load_hub_config

URL_SUFFIX = "://user:secret@127.0.0.1/weights?token=secret"


@pytest.mark.parametrize(
    ("settings_class", "scheme"), [(BottomUpSettings, "ftp"), (SiglipSettings, "https")]
)
def test_check_weights_omits_url_from_error(settings_class, scheme):
    settings = settings_class(detector="any", detector_weights=scheme + URL_SUFFIX)
    with pytest.raises(CheckpointError, match="--detector-weights") as error:
        settings.check_weights()
    assert "secret" not in str(error.value)


def test_load_hub_config_omits_url_from_error():
    with pytest.raises(CheckpointError, match=r"Cannot get config\.json of <URL>") as error:
        load_hub_config("https" + URL_SUFFIX)
    assert "secret" not in str(error.value)

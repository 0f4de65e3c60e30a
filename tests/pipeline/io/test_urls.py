import pytest
from hypothesis import given
from hypothesis import strategies as st

from vqaflow.pipeline.io.urls import redact_url


@given(credentials=st.text("ab:@%", min_size=1), queries=st.sets(st.text(), min_size=2, max_size=2))
def test_redact_url_removes_secrets_and_keeps_urls_distinct(credentials, queries):
    assert redact_url(f"https://{credentials}@host/a@b.pth") == "https://host/a@b.pth"
    redacted_urls = {redact_url(f"http://{credentials}@host/a?sig={query}") for query in queries}
    assert len(redacted_urls) == 2
    for url in redacted_urls:
        assert url.startswith("http://host/a?hidden-")
        assert "sig" not in url
        assert redact_url(url) == url


@pytest.mark.parametrize("text", ["vg-36", "/my weights/who@where?.pth", "facebook/detr-resnet-50"])
def test_redact_url_ignores_other_text(text):
    assert redact_url(text) == text

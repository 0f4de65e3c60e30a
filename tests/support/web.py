"""Runs an application on a loopback port, and checks its page in a browser."""

import threading
from contextlib import contextmanager

import requests

from vqaflow.pipeline.server.hosting import create_listener, create_server, get_url

NARROW_VIEWPORT = {"width": 390, "height": 800}


class Client(requests.Session):
    """An HTTP client whose request paths are relative to `url`."""

    def __init__(self, url):
        super().__init__()
        self.url = url
        self.trust_env = False  # no proxy

    def request(self, method, path, **options):
        return super().request(method, self.url + path.lstrip("/"), **{"timeout": 120} | options)


@contextmanager
def run_app(app, port=0):
    """Serve `app` on 127.0.0.1 in a thread of this process, and yield a `Client` of it."""
    server = create_server(app)
    with create_listener("127.0.0.1", port) as listener:
        client = Client(get_url(listener))
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            with client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


def assert_page_intact(page):
    """Assert that no injected script ran, every image loaded, and the page fits a phone."""
    assert page.evaluate("window.hacked") is None
    assert page.errors == []
    page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth > 0)")
    page.set_viewport_size(NARROW_VIEWPORT)
    assert page.evaluate("document.documentElement.scrollWidth") == NARROW_VIEWPORT["width"]

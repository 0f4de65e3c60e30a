"""Context managers that keep the fast tier off the network and the Hugging Face hub."""

import ipaddress
import os
import socket
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import pytest
from huggingface_hub import constants as hub_constants


def is_local_host(host):
    """Return whether `host` is a loopback or wildcard address, or names this machine."""
    host = os.fsdecode(host or "localhost")
    if host in ("localhost", socket.gethostname()):
        return True
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return False
    return address.is_loopback or address.is_unspecified


@contextmanager
def block_remote_connections():
    """Fail the current test if this process resolves or connects to a non-loopback host.

    `pytest.fail` raises a BaseException, so retry loops that catch Exception do not hide it.
    """
    getaddrinfo = socket.getaddrinfo

    def check_host(host, port):
        if not is_local_host(host):
            pytest.fail(
                f"A fast-tier test tried to connect to {host}:{port}. Use the `server` or "
                "`tiny_detr` fixture, or move the test to tests/integration/."
            )

    def resolve_local_host(host, port, *args, **kwargs):
        check_host(host, port)
        return getaddrinfo(host, port, *args, **kwargs)

    def wrap_connect(connect):
        def connect_locally(client, address):
            if client.family in (socket.AF_INET, socket.AF_INET6):
                check_host(*address[:2])
            return connect(client, address)

        return connect_locally

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", resolve_local_host)
        patch.setattr(socket.socket, "connect", wrap_connect(socket.socket.connect))
        patch.setattr(socket.socket, "connect_ex", wrap_connect(socket.socket.connect_ex))
        yield


@contextmanager
def disable_hub():
    """Put the hub client offline with an empty cache, in this process and in its subprocesses.

    The empty cache keeps a test from passing only where the weights are already downloaded.
    """
    with (
        TemporaryDirectory(prefix="empty-hub-cache-") as cache_directory,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("HF_HUB_OFFLINE", "1")
        patch.setenv("HF_HUB_CACHE", cache_directory)
        # huggingface_hub reads the environment only at import.
        patch.setattr(hub_constants, "HF_HUB_OFFLINE", True)
        patch.setattr(hub_constants, "HF_HUB_CACHE", cache_directory)
        yield

"""The fast tier's network guard. The socket functions are mocks, so no packet is sent."""

import socket
from unittest.mock import Mock

import pytest
from huggingface_hub import constants as hub_constants

from tests.support.offline import block_remote_connections


@pytest.mark.parametrize("method", ["connect", "connect_ex"])
def test_block_remote_connections_allows_only_loopback(method, monkeypatch):
    connect = Mock()
    monkeypatch.setattr(socket.socket, method, connect)
    client = Mock(family=socket.AF_INET)
    with block_remote_connections():
        guarded_connect = getattr(socket.socket, method)
        with pytest.raises(pytest.fail.Exception, match=r"remote\.invalid:80.*tests/integration"):
            guarded_connect(client, ("remote.invalid", 80))
        guarded_connect(client, ("127.0.0.1", 80))
    connect.assert_called_once_with(client, ("127.0.0.1", 80))


def test_block_remote_connections_blocks_name_resolution(monkeypatch):
    getaddrinfo = Mock()
    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    with block_remote_connections(), pytest.raises(pytest.fail.Exception, match="fast-tier"):
        socket.getaddrinfo("remote.invalid", 443)
    getaddrinfo.assert_not_called()


def test_fast_tier_runs_offline():
    assert hub_constants.HF_HUB_OFFLINE
    assert socket.getaddrinfo.__name__ == "resolve_local_host"

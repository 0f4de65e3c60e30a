"""A loopback HTTP file server that supports range requests and injects failures on demand."""

import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Server(ThreadingHTTPServer):
    """Serves the directory `root` at `url`, and records each GET request.

    Attributes:
        requests: The path and Range header of each request.
        authorization_headers: The distinct Authorization headers received.
        faults: A queue of failures, one for each request:
            an integer: respond with this HTTP status.
            "truncate": close the connection halfway through the body.
            "html": send a login page instead of the file.
            "flip-bit": corrupt one bit of the file.
            "retry-after-date": respond with 503 and a date in Retry-After.
            "ignore-range": send the entire file.
            "short-range": send only the first 1,000 bytes of the range.
            "shifted-range": start the range 10 bytes later than requested.
    """

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), RequestHandler)
        root.mkdir()
        self.root = root
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.failures = []
        self.requests = []
        self.authorization_headers = set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class RequestHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        range_header = self.headers.get("Range")
        self.server.requests.append((self.path, range_header))
        self.server.authorization_headers.add(self.headers.get("Authorization"))
        failure = self.server.failures.pop(0) if self.server.failures else None
        path = self.server.root / self.path.lstrip("/")
        if isinstance(failure, int):
            self.send_error(failure)
        elif not path.is_file():
            self.send_error(404)
        else:
            self._send_file(path, range_header, failure)

    def _send_file(self, path, range_header, failure):
        body = b"<html>Please sign in</html>" if failure == "html" else path.read_bytes()
        if failure == "flip-bit":
            body = bytearray(body)
            body[len(body) // 2] ^= 1
        start = 0
        if range_header and failure != "ignore-range":
            start = parse_range_start(range_header)
        if failure == "shifted-range":
            start += 10
        if start >= len(body):
            self.send_error(416)
            return
        stop = min(start + 1000, len(body)) if failure == "short-range" else len(body)
        if failure == "retry-after-date":
            self.send_response(503)
        else:
            self.send_response(206 if start else 200)
        self.send_header("Retry-After", "Wed, 21 Oct 2015 07:28:00 GMT")
        if start:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{len(body)}")
        self.send_header("Content-Length", str(stop - start))
        self.end_headers()
        if failure == "truncate":
            stop = (start + stop) // 2
        with suppress(ConnectionError):  # the client may have been killed
            self.wfile.write(body[start:stop])

    def do_HEAD(self):
        """Report the file's size. Injected failures apply only to GET requests."""
        path = self.server.root / self.path.lstrip("/")
        self.send_response(200 if path.is_file() else 404)
        if path.is_file():
            self.send_header("Content-Length", str(path.stat().st_size))
        self.end_headers()

    def log_message(self, *_):
        pass


def parse_range_start(range_header):
    """Return N from the header "bytes=N-"."""
    return int(range_header.removeprefix("bytes=").removesuffix("-"))

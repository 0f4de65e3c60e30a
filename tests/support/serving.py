"""Images, requests and a controllable model for the server's tests."""

import base64
import sys
import threading
from io import BytesIO

from PIL import Image

from tests.support.numpy_backend import QUESTION, build_numpy_predictor
from vqaflow.pipeline.inference.answerer import Answerer

TIMEOUT_SECONDS = 120
# `vqaflow serve` with the NumPy model, where the light runtime's missing packages cannot be loaded.
SERVE_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys("torch transformers matplotlib luigi pandas pyarrow".split()))
from tests.support.numpy_backend import build_numpy_predictor
from vqaflow.pipeline.cli import main, serve
serve.load_model_argument = lambda _: build_numpy_predictor()
main(["serve", *sys.argv[1:]])
"""
NUMPY_SERVE_COMMAND = [sys.executable, "-c", SERVE_SCRIPT]


def encode_png(color, size=(32, 32)):
    buffer = BytesIO()
    Image.new("RGB", size, color).save(buffer, "PNG")
    return buffer.getvalue()


def encode_base64(data):
    return base64.b64encode(data).decode()


def post_form(client, path="/ask", image=None, headers=None, **fields):
    """Post `QUESTION` about a red image, unless the arguments say otherwise."""
    files = {"image": image or encode_png("red")}
    return client.post(path, data={"question": QUESTION} | fields, files=files, headers=headers)


class GatedAnswerer(Answerer):
    """The NumPy model without metadata. It records its batches, and waits until `gate` is set."""

    answers = ()
    _predict_question = _predict_questions = None

    def __init__(self):
        self.predictor = build_numpy_predictor()
        self.gate = threading.Event()
        self.batches = []

    def ask_many(self, requests):
        self.batches.append([request.question for request in requests])
        assert self.gate.wait(TIMEOUT_SECONDS)
        if any(request.question == "Crash?" for request in requests):
            raise RuntimeError("secret detail")
        return self.predictor.ask_many(requests)

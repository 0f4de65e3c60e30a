"""An estimate of a text embeddings file's size that loads neither the model nor its tokenizer."""

from collections.abc import Iterable
from math import ceil

from vqaflow.extract.hub import load_hub_config

UTF8_BYTES_PER_TOKEN = 4
VALUE_BYTES = 2  # fp16
WIDTH_KEYS = ("hidden_size", "d_model", "dim", "n_embd")
DEFAULT_WIDTH = 768  # a config.json omits the values that equal its class's defaults


def estimate_embedding_bytes(model_name: str, texts: Iterable[str], max_tokens: int) -> int:
    """Return the approximate size of the file that `write_text_embeddings` writes for `texts`."""
    config = load_hub_config(model_name)
    config = config.get("text_config") or config
    width = next((config[key] for key in WIDTH_KEYS if key in config), DEFAULT_WIDTH)
    row_count = 0
    for text in set(texts):
        token_count = ceil(len(text.encode(errors="replace")) / UTF8_BYTES_PER_TOKEN)
        row_count += min(max_tokens, token_count) + 1  # the pooled embedding follows the tokens
    return row_count * width * VALUE_BYTES

"""A large BPE vocabulary as arrays, from which a small, equivalent model is built for each text.

`tokenizers` needs about a second and 300 MB to load SigLIP 2's 256,000 tokens and 580,000 merges.
BPE only ever forms substrings of its input, so a model restricted to those gives the same tokens.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from tokenizers import Tokenizer, models

BYTE_TOKEN_PATTERN = re.compile("<0x[0-9A-F]{2}>")
MODEL_OPTIONS = ("unk_token", "fuse_unk", "byte_fallback", "ignore_merges")


@dataclass(frozen=True)
class BpeIndex:
    """V tokens and M merges. The field names are the HDF5 keys."""

    base_tokenizer: str  # JSON, with only the added, byte and unknown tokens, and no merges
    tokens: str  # a JSON list of the V tokens, by ID
    merge_starts: np.ndarray  # [V + 1] the rows of `merges` whose result is each token
    merges: np.ndarray  # [M, 3] the rank, and the IDs of the left and the right token

    @classmethod
    def from_tokenizer_json(cls, text: str) -> Self | None:
        """Index a serialized tokenizer. Return None unless it has the form of SigLIP 2's."""
        config = json.loads(text)
        if not _can_index(config):
            return None
        model = config["model"]
        id_by_token: dict[str, int] = model["vocab"]
        merges = np.array(
            [
                (id_by_token[left + right], rank, id_by_token[left], id_by_token[right])
                for rank, (left, right) in enumerate(model["merges"])
            ],
            np.int32,
        ).reshape(-1, 4)
        merges = merges[merges[:, 0].argsort()]
        fixed_tokens = {model["unk_token"], *(token["content"] for token in config["added_tokens"])}
        model["merges"] = []
        model["vocab"] = {
            token: token_id
            for token, token_id in id_by_token.items()
            if token in fixed_tokens or BYTE_TOKEN_PATTERN.fullmatch(token)
        }
        return cls(
            base_tokenizer=json.dumps(config),
            tokens=json.dumps(sorted(id_by_token, key=id_by_token.__getitem__), ensure_ascii=False),
            merge_starts=merges[:, 0]
            .searchsorted(np.arange(len(id_by_token) + 1))
            .astype(np.int32),
            merges=np.ascontiguousarray(merges[:, 1:]),
        )

    def load_partial_vocabulary(self, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        """Give `tokenizer`, which was loaded from `base_tokenizer`, the tokens of `texts`."""
        base_model, tokens, id_by_token, max_length = self._vocabulary
        vocabulary = {}
        for text in map(tokenizer.normalizer.normalize_str, texts):
            for start in range(len(text)):
                for stop in range(start + 1, min(start + max_length, len(text)) + 1):
                    if (token := text[start:stop]) in id_by_token:
                        vocabulary[token] = id_by_token[token]
        ranked_merges = sorted(
            merge
            for token_id in vocabulary.values()
            for merge in self.merges[slice(*self.merge_starts[token_id : token_id + 2])].tolist()
        )
        tokenizer.model = models.BPE(
            base_model["vocab"] | vocabulary,
            [(tokens[left], tokens[right]) for _, left, right in ranked_merges],
            **{name: base_model[name] for name in MODEL_OPTIONS if base_model[name]},
        )

    @cached_property
    def _vocabulary(self) -> tuple[dict[str, Any], list[str], dict[str, int], int]:
        """The base model's config, the tokens, their IDs, and the longest token's length."""
        tokens = json.loads(self.tokens)
        id_by_token = dict(zip(tokens, range(len(tokens)), strict=True))
        return json.loads(self.base_tokenizer)["model"], tokens, id_by_token, max(map(len, tokens))


def _can_index(config: dict[str, Any]) -> bool:
    """Return whether the model is a BPE whose tokens are substrings of the normalized text."""
    model = config["model"]
    normalizer = config["normalizer"] or {}
    return (
        model["type"] == "BPE"
        and not (model["dropout"] or model["continuing_subword_prefix"])
        and not model["end_of_word_suffix"]
        and normalizer.get("type") == "Replace"
        and normalizer["pattern"] == {"String": " "}
        and (config["pre_tokenizer"] is None or config["pre_tokenizer"]["type"] == "Split")
        and all(token["content"] in model["vocab"] for token in config["added_tokens"])
        and sorted(model["vocab"].values()) == list(range(len(model["vocab"])))
    )

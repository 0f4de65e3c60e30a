"""The two ways to split a question into words.

The patterns are serialized into each tokenizer's JSON, so a change alters stored artifacts.
"""

from collections.abc import Mapping
from typing import Literal

from tokenizers import Regex, Tokenizer, models, normalizers, pre_tokenizers

# "vqa" drops all punctuation, as published work on VQA v2 does. "whole" keeps the punctuation
# that can change a question's meaning, as in 1.5, -5 and 50%.
SplittingStyle = Literal["vqa", "whole"]

# Scripts without spaces between words are split into single letters.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\u30fc\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
SUPERSCRIPTS = r"\u00b2\u00b3\u00b9\u2070-\u207b"
WHOLE_STYLE_TOKEN = "|".join(
    [
        r"(?:(?<![\p{L}\d.])\.)?\d+(?:[.,:/\u2044\u066b]\d+)*",  # 1.5, .5, 1,000, 10:30, 1/2
        rf"[\p{{L}}&&[{UNSPACED_SCRIPTS}]]\p{{M}}*",
        rf"(?:[\p{{L}}&&[^{UNSPACED_SCRIPTS}]]\p{{M}}*)+",
        r"(?<=\d)['\"]",  # feet and inches
        r"(?<![\p{L}\p{M}])-|-(?!\p{L})",  # a sign or a range, but not the hyphen of T-shirt
        r"[^\s\p{C}\p{Terminal_Punctuation}\p{Quotation_Mark}\u00a1\u00bf-]",  # %, +, # and so on
    ]
)


def build_word_tokenizer(
    vocabulary: Mapping[str, int], unknown_token: str, style: SplittingStyle
) -> Tokenizer:
    """Build a word-level tokenizer that splits in `style`. `vocabulary` maps words to ids."""
    tokenizer = Tokenizer(models.WordLevel(dict(vocabulary), unk_token=unknown_token))
    if style == "whole":
        _configure_whole_style(tokenizer)
    else:
        _configure_vqa_style(tokenizer)
    return tokenizer


def _configure_vqa_style(tokenizer: Tokenizer) -> None:
    tokenizer.normalizer = normalizers.Sequence(
        [
            normalizers.NFKC(),
            # Lowercases, and makes each Chinese character a separate word.
            normalizers.BertNormalizer(clean_text=False, strip_accents=False),
            normalizers.Replace(Regex("[.:'\u2019]|(?<=\\d),(?=\\d)"), ""),  # man's, 10:30, 1,000
            normalizers.Replace(Regex(r"[^\p{L}\p{M}\p{N}\p{S} ]"), " "),
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()


def _configure_whole_style(tokenizer: Tokenizer) -> None:
    tokenizer.normalizer = normalizers.Sequence(
        [
            # NFKC alone would turn ten squared into 102, and one and a half into 11/2.
            normalizers.Replace(Regex(rf"(?<=\d)(?=[{SUPERSCRIPTS}])"), "^"),
            normalizers.Replace(Regex(r"(?<=\d)(?=[\u00bc-\u00be\u2150-\u215e])"), " "),
            normalizers.NFKC(),
            normalizers.Lowercase(),
            normalizers.Replace(Regex(r"[\p{Pd}\u2212]"), "-"),
            normalizers.Replace(Regex(r"(?<=\p{L})['\u2019](?=\p{L})"), ""),  # man's
        ]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(WHOLE_STYLE_TOKEN), "removed", invert=True)

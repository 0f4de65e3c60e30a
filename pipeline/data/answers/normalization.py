"""Answer normalization. All but `fold_case` and `parse_number` reproduce the official scorer."""

import re
import unicodedata
from decimal import Decimal

PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
DIGIT_COMMA_DIGIT = re.compile(r"\d,\d", re.ASCII)
NON_DECIMAL_PERIOD = re.compile(r"\.(?!\d)", re.ASCII)
MAX_REMOVED_PERIODS = 32  # the official code passes re.UNICODE, which is 32, as the count
# The groups are the number and a percent sign. Commas must separate groups of three digits.
NUMBER = re.compile(
    r"([-+]?(?:(?:[1-9]\d{0,2}(?:,\d{3})+|\d+)(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d{1,3})?) ?(%?)",
    re.ASCII,
)
ARTICLES = frozenset({"a", "an", "the"})
NUMBER_WORDS = "zero one two three four five six seven eight nine ten".split()
DIGITS_BY_WORD = {"none": "0"} | {word: str(value) for value, word in enumerate(NUMBER_WORDS)}
CONTRACTIONS = """
    'ow's'at 'twas ain't aren't can't could've couldn't couldn't've didn't doesn't don't hadn't
    hadn't've hasn't haven't he'd he'd've he's how'd how'll how's isn't it'd it'd've it'll ma'am
    might've mightn't mightn't've must've mustn't needn't not've o'clock oughtn't shan't she'd've
    should've shouldn't shouldn't've somebody'd've somebody'll somebody's someone'd someone'd've
    someone'll someone's something'd something'd've something'll that's there'd there'd've
    there're there's they'd they'd've they'll they're they've wasn't we'd've we've weren't what'll
    what're what's what've when's where'd where's where've who'd who'd've who'll who's who've
    why'll why're why's won't would've wouldn't wouldn't've y'all y'all'd've y'all'll you'd
    you'd've you'll you're you've
""".split()
# Maps a contraction that lacks one apostrophe to its correct spelling. The official table has
# the entry for "somebody'd" reversed.
CONTRACTION_FIXES = {"somebody'd": "somebodyd"} | {
    word[:index] + word[index + 1 :]: word
    for word in CONTRACTIONS
    for index, character in enumerate(word)
    if character == "'"
}


def trim_whitespace(answer: str) -> str:
    """Replace tabs and newlines with spaces, and strip both ends."""
    return answer.replace("\n", " ").replace("\t", " ").strip()


def fold_case(answer: str) -> str:
    """Fold case, collapse whitespace, and make composed and decomposed accents equal (NFD)."""
    return " ".join(unicodedata.normalize("NFD", answer).casefold().split())


def parse_number(answer: str) -> Decimal | None:
    """Return the value of an answer such as 1.0, -2e3, 1,000 or 5% (0.05), or else None."""
    match = NUMBER.fullmatch(answer.strip())
    if not match:
        return None
    value = Decimal(match[1].replace(",", ""))
    return value / 100 if match[2] else value


def strip_punctuation(answer: str) -> str:
    """Delete each punctuation mark or replace it with a space, as the official scorer does."""
    has_thousands_separator = DIGIT_COMMA_DIGIT.search(answer)
    stripped = answer
    for mark in PUNCTUATION:
        if mark in answer:
            is_deleted = has_thousands_separator or f"{mark} " in answer or f" {mark}" in answer
            stripped = stripped.replace(mark, "" if is_deleted else " ")
    return NON_DECIMAL_PERIOD.sub("", stripped, count=MAX_REMOVED_PERIODS)


def normalize_words(answer: str) -> str:
    """Lowercase the answer, write number words as digits, drop articles and fix contractions."""
    words = [DIGITS_BY_WORD.get(word, word) for word in answer.lower().split()]
    return " ".join(CONTRACTION_FIXES.get(word, word) for word in words if word not in ARTICLES)


def normalize_answer(answer: str) -> str:
    """Apply all normalization steps of the official scorer."""
    return normalize_words(strip_punctuation(trim_whitespace(answer)))

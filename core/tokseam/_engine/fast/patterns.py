"""Lists the split patterns on which fastokens is shown to agree with tokenizers or tiktoken.

One pattern can mean different things to two regex engines: tokenizers' reads `{1,3}+` as a repeat
and `$` as the end of a line. fastokens also has hand-written scanners for some whole patterns. So a
pattern is admitted only whole and as it is written here, and the tests compare the two engines on
each, under a model whose ids show every boundary.
"""

from typing import Any

# The parts that the patterns share.
_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"  # The space or punctuation that a word may begin with.
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_WORDS = rf"{_CONTRACTION}|{_LEAD}\p{{L}}+"
_OTHER = r" ?[^\s\p{L}\p{N}]+"

# The patterns that are admitted in a tokenizer.json. The names only label them, as in the tests.
PATTERNS = {
    "GPT-2": rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_OTHER}|\s+(?!\S)|\s+",
    "Llama 3": rf"{_WORDS}|\p{{N}}{{1,3}}|{_OTHER}[\r\n]*|{_SPACES}",
    "Qwen 2": rf"{_WORDS}|\p{{N}}|{_OTHER}[\r\n]*|{_SPACES}",
    "Qwen 3.5": (
        rf"{_CONTRACTION}|{_LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}"
        rf"| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{_SPACES}"
    ),
    "o200k": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
        rf"|\p{{N}}{{1,3}}|{_OTHER}[\r\n/]*|{_SPACES}"
    ),
    "Tekken": (
        rf"{_LEAD}{_UPPER}*{_LOWER}+|{_LEAD}{_UPPER}+{_LOWER}*|\p{{N}}|{_OTHER}[\r\n/]*|{_SPACES}"
    ),
    "cl100k, rewritten for tokenizers": (
        rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}+\p{{L}}++|\p{{N}}{{1,3}}|{_OTHER}+[\r\n]*+"
        r"|\s++\z|\s*[\r\n]|\s+(?!\S)|\s"
    ),
    "DeepSeek's digits": r"\p{N}{1,3}",
    "DeepSeek's Han and kana": "[一-龥\u3040-ゟ゠-ヿ]+",
    "DeepSeek's words": (
        r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
        rf"|[^\r\n\p{{L}}\p{{P}}\p{{S}}]?[\p{{L}}\p{{M}}]+| ?[\p{{P}}\p{{S}}]+[\r\n]*|{_SPACES}"
    ),
}

# The patterns that are admitted in a tiktoken encoding, which has another regex engine.
TIKTOKEN = {
    **{name: PATTERNS[name] for name in ("GPT-2", "Llama 3", "Qwen 2", "o200k", "Tekken")},
    "r50k": rf"'(?:[sdmt]|ll|ve|re)| ?\p{{L}}++| ?\p{{N}}++|{_OTHER}+|\s++$|\s+(?!\S)|\s",
    "cl100k": (
        rf"'(?i:[sdmt]|ll|ve|re)|{_LEAD}+\p{{L}}++|\p{{N}}{{1,3}}+|{_OTHER}+[\r\n]*+"
        r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
    ),
}


def is_admitted(step: dict[str, Any]) -> bool:
    """Tells whether the two agree on a pre-tokenizer that comes before the byte-level one."""
    if step["type"] == "Digits":
        return True
    if step["type"] != "Split":
        return False
    # Some files hold a line break itself where others have its escape.
    pattern = step["pattern"].get("Regex", "").replace("\r", r"\r").replace("\n", r"\n")
    keeps_matches = (step["behavior"], step["invert"]) in (("Isolated", False), ("Removed", True))
    return keeps_matches and pattern in PATTERNS.values()

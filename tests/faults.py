"""Evidence that the engine's tests can fail: python -m tests.faults [WORD ...]

Each fault is planted in a copy of the source, and the tests named with it have to notice. With
words, only faults whose file or text holds one of them are tried.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ADDED = "cuts/test_rules.py", "added_token"
NORMALIZERS = "cuts/test_rules.py", "normalizer and not added"
SPLITTERS = "cuts/test_rules.py", "pre_tokenizer and not added and not normalizer or pattern"
REFERENCES = "references/test_references.py", "not transformers and not before and not its_own"
GUARD = "engine/test_fast.py", "guard or cl100k or mistake"
EDITS = "engine/test_splices.py", ""
SESSIONS = "sessions/test_sessions.py", "not process"
DOORS = "test_doors.py", "as_it_stands or in_place"
REUSE = "engine/test_reuse.py", "restarted or monotonous"

# By file: the text to replace, the fault to put there, and the tests to run.
FAULTS = {
    "_cuts/added.py": [
        ("a + b in self._pairs", "False", ADDED),
        ("if anchored or token", "if token", ADDED),
        ('anchored or token.get("single_word")', "anchored", ADDED),
        ("or b in self._never_before", "", ADDED),
        ("or (is_blank(b) and a in self._eats_blank)", "", ADDED),
        ("or (is_blank(a) and self._strips)", "", ADDED),
        ('spell(token["content"])', 'token["content"]', ADDED),
    ],
    "_cuts/characters.py": [
        ('category[0] == "L"', 'category[0] in "LMZ"', NORMALIZERS),
        (" and category == unicodedata.ucd_3_2_0.category(char)", "", NORMALIZERS),
    ],
    "_cuts/normalizers.py": [
        (' or b in "<=>"', "", NORMALIZERS),
        (' or "\\u1160" <= lead <= "\\u11ff"', "", ADDED),
        ("unicodedata.normalize(form, a)[-1]", "a", ADDED),
        ("unicodedata.normalize(form, b)[0]", "b", ADDED),
        ("a.lower()[-1]", "a", ADDED),
        ('return [(" ", b)]', "pass", ADDED),
        ('        b = " "\n', "        pass\n", ADDED),
        ("[] if a in old or b in old else [(a, b)]", "[(a, b)]", NORMALIZERS),
        ("new[0] if b == old else b", "b", NORMALIZERS),
        ("[(a, b), (a, new[0])] if", "[(a, b)] if", NORMALIZERS),
        (' or spec.get("strip_left")', "", NORMALIZERS),
    ],
    "_cuts/patterns.py": [
        (
            "for a in (LETTER, DIGIT) for b",
            "for a in (LETTER, DIGIT, PUNCTUATION) for b",
            SPLITTERS,
        ),
        ("if not all(branch in _BRANCHES", "if not any(branch in _BRANCHES", REFERENCES),
    ],
    "_cuts/splitters.py": [
        ("covers(a) or covers(b) or (a, b)", "True", SPLITTERS),
        ('behavior != "MergedWithPrevious" if', "True if", SPLITTERS),
        ("    if a == delimiter:", "    if False:", SPLITTERS),
        ("(split and b == replacement) or (a, b)", "split or (a, b)", SPLITTERS),
        ("a + b not in joined and ", "", REFERENCES),
        ("spells_all or (a in known and b in known)", "True", REFERENCES),
    ],
    "_cuts/rule.py": [
        ("stages == self._stages(self.anchor, b)", "True", SPLITTERS),
        ("stages if all(stages) else", "stages if any(stages) else", NORMALIZERS),
    ],
    "_engine/fast.py": [
        ("if not self._verified(text):", "if False:", GUARD),
        ("return not self._composes or ", "return True or ", GUARD),
        ("if flagged or ", "if ", GUARD),
        (" or overlaps(content)", "", GUARD),
        ("len(text) > _LONGEST or ", "", GUARD),
        ("\\u017f", "", GUARD),
    ],
    "_references/signatures.py": [
        (
            "            backend.get_added_tokens_decoder(),",
            "            dict.fromkeys(backend.get_added_tokens_decoder()),",
            DOORS,
        ),
    ],
    "_references/tokenizers.py": [("self._has_changed = True", "pass", DOORS)],
    "_engine/pieces.py": [
        ("bytes([bool(anchor)])", "bytes(1)", EDITS),
        ("bool(piece.known) or not piece.first", "not piece.first", EDITS),
    ],
    "_engine/engine.py": [("{RULES} {split} {special}", "{RULES} {special}", REUSE)],
    "_engine/matching.py": [
        (
            "        if not same(low, high):",
            "        if False:",
            ("engine/test_reuse.py", "one-char"),
        ),
    ],
    "_engine/encoded_text.py": [
        ("min(bisect_left(ends, end)", "min(bisect_right(ends, end)", EDITS),
        ("bisect_right(ends, start)", "bisect_left(ends, start)", EDITS),
        ("and ends[high] < end", "and ends[high] <= end", EDITS),
        (" and end + shift == len(new.text)", "", EDITS),
    ],
    "_sessions/content.py": [
        ("min(bisect_left(ends, start)", "min(bisect_right(ends, start)", EDITS),
        ("bisect_right(ends, end) + 1", "bisect_left(ends, end) + 1", EDITS),
        ("max(same - 1, 0)", "same", EDITS),
        ("start <= self.front.chars", "start < self.front.chars", EDITS),
        ("first=not (low or has_front)", "first=not low", EDITS),
        (" + self.texts[-1][0])", ")", EDITS),
        ("not (i or has_front)", "False", EDITS),
    ],
    "_sessions/history.py": [
        ("r.fingerprint == base.fingerprint != NO_IDS", "r.fingerprint != NO_IDS", SESSIONS),
        ("    if own is not base.latest:", "    if False:", SESSIONS),
    ],
}


def is_noticed(file, old, new, tests):
    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copytree(ROOT / "core/tokseam", Path(folder, "tokseam")) / file
        source = path.read_text()
        if source.count(old) != 1:
            raise SystemExit(f"{file} does not hold {old!r} exactly once.")
        path.write_text(source.replace(old, new))
        command = [
            sys.executable,
            "-m",
            "pytest",
            "-xq",
            f"tests/core/{tests[0]}",
            "-k",
            tests[1],
        ]
        environment = os.environ | {"PYTHONPATH": folder}
        code = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True).returncode
    if code not in (0, 1):
        raise SystemExit(f"The tests for {old!r} did not run: pytest's exit code was {code}.")
    return code == 1


if __name__ == "__main__":
    words = sys.argv[1:] or [""]
    chosen = [
        (f, *fault) for f in FAULTS for fault in FAULTS[f] if any(w in f + fault[0] for w in words)
    ]
    for tests in {fault[-1] for fault in chosen}:
        if is_noticed("__init__.py", "__all__", "__all__", tests):
            raise SystemExit(f"{tests[0]} fails with no fault planted.")
    missed = 0
    for file, old, new, tests in chosen:
        noticed = is_noticed(file, old, new, tests)
        missed += not noticed
        print("noticed" if noticed else "MISSED ", file, repr(old), flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} faults were noticed.")
    sys.exit(bool(missed))

"""Evidence that the engine's tests can fail: python -m tests.faults [WORD ...]

Each fault is planted in a copy of the source, and the tests named with it have to notice. With
words, only faults whose file or text holds one of them are tried.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
ADDED = "cuts/test_rules.py", "added_token"
NORMALIZERS = "cuts/test_rules.py", "normalizer and not added"
SPLITTERS = "cuts/test_rules.py", "pre_tokenizer and not added and not normalizer or pattern"
PATTERNS = "cuts/test_patterns.py", "generated_pattern or real_pattern"
CLASSES = "cuts/test_patterns.py", "both_engines"
DECLINED = "cuts/test_patterns.py", "declined"
REFERENCES = "references/test_references.py", "not transformers and not before and not its_own"
GUARD = "engine/test_fast.py", "guard or cl100k or mistake"
EDITS = "engine/test_splices.py", ""
STRIDE = "engine/test_splices.py", "stride_layout"
SESSIONS = "sessions/test_sessions.py", "not process"
DOORS = "test_doors.py", "as_it_stands or in_place"
REUSE = "engine/test_reuse.py", "restarted or monotonous"
TRAPS = "render/test_traps.py", "not generated"
CONVERSATIONS = "render/test_conversations.py", "not limit and not interleaved"


def trap(words):
    """The tests for one rule of rendering."""
    return TRAPS[0], " or ".join(f"({' and '.join(each.split())})" for each in words.split(", "))


# By file: the text to replace, the fault to put there, and the tests to run.
FAULTS = {
    "_cuts/added.py": [
        ("a + b in self._pairs", "False", ADDED),
        ("if anchored:", "if False:", ADDED),
        (
            '"single_word"):\n                self._never_after.add(content[-1])',
            '"single_word"):',
            ADDED,
        ),
        (" or b in self._never_before", "", ADDED),
        ("is_blank(b) and a in self._rstrip_endings", "False", ADDED),
        ("is_blank(a) and self._any_strips", "False", ADDED),
        ('normalize(token["content"])', 'token["content"]', ADDED),
    ],
    "_cuts/characters.py": [
        ('category[0] == "L"', 'category[0] in "LMZ"', NORMALIZERS),
        (" and category == old_category", "", NORMALIZERS),
    ],
    "_cuts/normalizers.py": [
        ('if b in "<=>":', "if False:", NORMALIZERS),
        (" or unicodedata.combining(b)", "", NORMALIZERS),
        ("{kind_of(a), kind_of(b)} & {COMBINING_MARK, SYMBOL}", "False", NORMALIZERS),
        (' or "\\u1160" <= lead <= "\\u11ff"', "", ADDED),
        ("unicodedata.normalize(form, a)[-1]", "a", ADDED),
        ("unicodedata.normalize(form, b)[0]", "b", ADDED),
        ("a.lower()[-1]", "a", ADDED),
        ('return [(" ", b)]', "pass", ADDED),
        ('        b = " "\n', "        pass\n", ADDED),
        ("a in old or b in old", "False", NORMALIZERS),
        ("if b == old:", "if False:", NORMALIZERS),
        ("[(a, b), (a, new[0])]", "[(a, b)]", NORMALIZERS),
        (' or bool(spec.get("strip_left"))', "", NORMALIZERS),
    ],
    "_cuts/classes.py": [
        (
            "new, old = categories(char)",
            "return 2 * (categories(char)[1][0] == name)",
            CLASSES,
        ),
        ("char.casefold() + char.upper() + char.upper().lower()", "''", CLASSES),
        ("if any(syntax in", "if False and any(syntax in", DECLINED),
        ("S[mcko]?", "S[a-z]?", (CLASSES[0], "short_name")),
        ("return min(answers)", "return max(answers)", PATTERNS),
        ("return _negated(test), index + 1", "pass", PATTERNS),
    ],
    "_cuts/patterns.py": [
        ("whole.behind | whole.far_behind", "whole.behind", PATTERNS),
        ("whole.behind | whole.far_behind", "whole.far_behind", PATTERNS),
        (" or whole.may_be_empty", "", DECLINED),
        (
            'replace(_ZERO_WIDTH, first=_ANY),\n    r"\\z": replace(_ZERO_WIDTH, first=_ANY)',
            '_ZERO_WIDTH,\n    r"\\z": _ZERO_WIDTH',
            PATTERNS,
        ),
        (
            'first=_WORD, behind=_WORD),\n    r"\\B": replace(_ZERO_WIDTH, first=_WORD,',
            'behind=_WORD),\n    r"\\B": replace(_ZERO_WIDTH,',
            PATTERNS,
        ),
        ("        first=inner.first,\n", "", PATTERNS),
        ("        follows=inner.follows,\n", "", PATTERNS),
        (" and not _any_may_match(part.first, char)", "", PATTERNS),
        ("    if loops:", "    if False:", PATTERNS),
        ("if least > 1:", "if False:", PATTERNS),
        ("first |= right.first", "pass", PATTERNS),
        ("last |= left.last", "pass", PATTERNS),
        ("behind |= right.behind", "pass", (PATTERNS[0], "look_back")),
        (" and right.always_matches:", ":", PATTERNS),
    ],
    "_cuts/splitters.py": [
        ("is_one_in_a_match or not keeps_gaps", "True", SPLITTERS),
        ("anchored and pattern.may_end_with(a)", "False", (PATTERNS[0], "anchor")),
        ('behavior == "MergedWithPrevious"', "False", SPLITTERS),
        ("    if a == delimiter:", "    if False:", SPLITTERS),
        ("splits and b == replacement", "splits", SPLITTERS),
        ("a + b in merged_pairs", "False", REFERENCES),
        ("has_every_byte or (a in alphabet and b in alphabet)", "True", REFERENCES),
    ],
    "_cuts/rule.py": [
        ("parting_steps == self._parting_steps(self.anchor, b)", "True", SPLITTERS),
        ("if None in indexes:", "if set(indexes) == {None}:", NORMALIZERS),
    ],
    "_engine/fast/guard.py": [
        ("if not self._is_verified(", "if False and not self._is_verified(", GUARD),
        ("return not self._needs_nfc or ", "return True or ", GUARD),
        ("has_flags or ", "", GUARD),
        (" or _overlaps(content, contents, prefixes)", "", GUARD),
        ("len(text) <= _MAX_CHARS and ", "", GUARD),
        ("codes > 127", "codes > 0xFFFF", GUARD),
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
        ("piece.known_chars > 0 or not", "not", EDITS),
    ],
    "_references/panics.py": [('== "PanicException"', '== ""', ("references/test_panics.py", ""))],
    "_engine/engine.py": [
        ("{split} {reference_adds_special}", "{reference_adds_special}", REUSE),
        ("rules {RULES}", "rules", ("../released/test_stored_ids.py", "every_name")),
    ],
    "_engine/matching.py": [
        (
            "        if not agree(low, high):",
            "        if False:",
            ("engine/test_reuse.py", "one-char"),
        ),
    ],
    "_engine/append.py": [
        ("buffers[0] + new_buffers[0]", "new_buffers[0] + buffers[0]", STRIDE),
        ("cuts.near_end(grown, 1)", "len(texts[-1])", STRIDE),
    ],
    "_engine/splicer.py": [("not has_only_grown or ", "", STRIDE)],
    "_engine/encoded_text.py": [
        ("min(bisect_left(ends, end)", "min(bisect_right(ends, end)", EDITS),
        ("bisect_right(ends, start)", "bisect_left(ends, start)", EDITS),
        ("and ends[stop] < end", "and ends[stop] <= end", EDITS),
        (" and end + shift == len(new.text)", "", EDITS),
    ],
    "_sessions/content.py": [
        ("min(bisect_left(ends, start)", "min(bisect_right(ends, start)", EDITS),
        ("bisect_right(ends, end) + 1", "bisect_left(ends, end) + 1", EDITS),
        ("max(same_count - 1, 0)", "same_count", EDITS),
        ("start <= self.prefix.chars", "start < self.prefix.chars", EDITS),
        ("starts_text=not (first or has_prefix)", "starts_text=not first", EDITS),
        (" + self.texts[-1][0])", ")", EDITS),
        ("index == 0 and is_flat", "False", EDITS),
    ],
    "_render/values.py": [
        (
            "(dumps(message | _NO_CONTENT, MARSHAL_VERSION), text)",
            "(dumps(dict(sorted((message | _NO_CONTENT).items())), MARSHAL_VERSION), text)",
            trap("strict"),
        ),
        (" or math.isnan(item)", "", trap("number")),
        ("kind not in _SCALARS and", "kind is set and", CONVERSATIONS),
    ],
    "_render/syntax.py": [
        ("if not all(map(_is_generation, closures)):", "if False:", trap("later loop")),
    ],
    "_render/exits.py": [
        ("if uses_loop_object(loop)", "if False", trap("kept")),
        ("loop.test or loop.else_ or", "loop.test or", trap("scan else")),
        (
            "isinstance(loop.target, nodes.Name) and",
            "setattr(loop.target, 'name', getattr(loop.target, 'name', '')) is None and",
            trap("unpacks"),
        ),
        ("elif branch.elif_ or branch.else_:", "elif False:", trap("scan else")),
        (
            "skips_if_true = True\n",
            "skips_if_true, test = True, getattr(test, 'left', test)\n",
            trap("waits"),
        ),
        (
            "isinstance(test, nodes.And):",
            "isinstance(test, nodes.And | nodes.Or):",
            trap("scan with"),
        ),
        (" or not _is_outer_name(test.node, local_names)", "", trap("flag")),
        (
            "nodes.And(is_done, call_hook(ExitHooks.may_stop, loop.iter, False))",
            "is_done",
            trap("lazy"),
        ),
        (
            "elif not is_slice(loop.iter) and not range_arguments(loop.iter)",
            "elif False",
            trap("lazy"),
        ),
        (" and is_number(statement.node)", "", trap("scan raises")),
        ("isinstance(statement.target, nodes.Name) and ", "", trap("scan assigns")),
        ("node=nodes.Const())", "node=_)", trap("latch")),
        ("if branch.elif_ or branch.else_ or flag", "if flag", trap("latch")),
        (" and _is_safe_on_a_dict(branch.test, item)", "", trap("latch")),
        ("items, True)", "items, False)", trap("latch")),
    ],
    "_render/rewrite.py": [
        (" if macro_names.count(macro.name) == 1", "", trap("macros")),
        ("[*loop.body, *macros])", "[*loop.body, *macros[:0]])", trap("macro")),
        (
            "_ReadReporter(unreported_names, in_resumed_loop=False).generic_visit(macro)",
            "pass",
            trap("macro"),
        ),
        ("[nodes.Scope([enter]),", "[enter,", trap("afterwards")),
        (
            "loop.test or loop.else_ or loop.recursive",
            "loop.else_ or loop.recursive",
            trap("filtered"),
        ),
        (
            "loop.test or loop.else_ or loop.recursive:",
            "loop.test or loop.recursive:",
            trap("else"),
        ),
        ("if uses_loop_object(loop)", "if False", trap("handed")),
        ("names & unreported_names,", "names & unreported_names - {'loop'},", trap("named loop")),
        ("inner_reporter.visit_all", "self.visit_all", trap("inner")),
    ],
    "_render/loops.py": [
        ("ITEMS, index + 1)", "ITEMS, index)", trap("strict")),
        ("self.require(Measure.UNCHANGED, (name, attribute), 1)", "pass", trap("first value")),
        ("in self._info.unreported_names:", "in ():", trap("shadowed")),
        (" or isinstance(variable, Undefined)", "", trap("defined")),
        ("self._namespaces[name][attribute] = value", "pass", trap("namespace")),
        ("< len(self._namespaces)", "< 0", trap("alias")),
        ("type(value) is range and path != ITEMS", "False", trap("range")),
        ("path: _detached(value)", "path: value", trap("saved state")),
        ("in attributes.items()", "in sorted(attributes.items())", trap("printed")),
        ("if index <= first_broken)", "if index <= first_broken + 1)", trap("last")),
    ],
    "_render/dependencies.py": [
        ("SequenceKey(kind, keys, ", "SequenceKey(list, keys, ", trap("tuple")),
        ("bisect_left(iterations, end)", "bisect_left(iterations, end - 1)", TRAPS),
        ("(limit + 1)", "(limit)", trap("length")),
        ("(limit - 1)", "(limit)", trap("length")),
        ("limit = other - self._offset", "limit = other", trap("length")),
        ("self._require_at_most(self._value)", "pass", trap("length")),
    ],
    "_render/runtime.py": [
        ('loop.require(Measure.UNCHANGED, (name, ""), 1)', "pass", trap("attribute")),
        ("UNCHANGED_ITEMS, path, index + 1", "UNCHANGED_ITEMS, path, index", trap("ahead")),
        ("loop.require(Measure.NEGATED_LENGTH, path, -index)", "pass", trap("ahead")),
        (" or index < 0", "", trap("last item, scan end")),
        ("Measure.LENGTH, path, index + 1", "Measure.LENGTH, path, index", trap("scan")),
        ("-max(first, len(items))", "-max(first, len(items)) - 1", trap("scan")),
        ("indices.start + MAX_RANGE", "indices.start + 2 * MAX_RANGE", trap("long")),
        ("loop.require(Measure.ALL_DICTS, path, 1)", "pass", trap("latch")),
    ],
    "_render/sandbox.py": [
        (
            ', "random": _refusal("it draws at random")',
            ', "random": environment.filters["random"]',
            trap("seeded"),
        ),
        ('tests | {"sameas": sameas}', "tests", trap("identity")),
        ('{"self", *self.environment.globals}', '{"self"}', trap("drawn")),
        ("functions.keys() - known", "set()", trap("later transformers")),
        ("if isinstance(text, list):", "if False:", trap("no trace")),
        ("if _assigns_name_and_attribute(statement):", "if False:", trap("swapped")),
        ("in _checked(statement, variable)", "in [statement]", trap("block assigned")),
        ("while variable in self._source:", "while False:", trap("named our")),
        ("return callable(value) and", "return False and", trap("attribute")),
    ],
    "_render/renderer.py": [
        (' or options.get("continue_final_message"):', ":", CONVERSATIONS),
        ("if sanitizes or", "if False or", CONVERSATIONS),
        ("return prepares_each_message_alone()", "return True", CONVERSATIONS),
        ("if has_iterator or", "if False or", trap("iterator")),
    ],
    "_render/intercept.py": [("if not was_called:", "if False:", CONVERSATIONS)],
    "_sessions/history.py": [
        ("each.fingerprint == fingerprint != NO_IDS", "each.fingerprint != NO_IDS", SESSIONS),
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
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        # Rendering's faults each name a few tests of one file, which is tried once for them all.
        selections = list({TRAPS if tests[0] == TRAPS[0] else tests for *_, tests in chosen})
        unplanted = partial(is_noticed, "__init__.py", "__all__", "__all__")
        for tests, fails in zip(selections, pool.map(unplanted, selections), strict=True):
            if fails:
                raise SystemExit(f"{tests[0]} fails with no fault planted.")
        missed, results = 0, pool.map(lambda fault: is_noticed(*fault), chosen)
        for (file, old, *_), noticed in zip(chosen, results, strict=True):
            missed += not noticed
            print("noticed" if noticed else "MISSED ", file, repr(old), flush=True)
    print(f"{len(chosen) - missed} of {len(chosen)} faults were noticed.")
    sys.exit(bool(missed))

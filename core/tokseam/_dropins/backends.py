"""Binds an engine to the backend of a transformers tokenizer, as that backend is at one moment.

An app may change its tokenizer at any time, as by adding a token. So a `BackendState` works on a
copy of the backend, and keeps the signature that the original had. Each call checks that first.
"""

from typing import NamedTuple, cast

from tokseam._base import thresholds
from tokseam._base.threads import cached_property
from tokseam._dropins import policy
from tokseam._engine.registry import EngineLease
from tokseam._engine.truncation import LengthSettings
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import warn
from tokseam._hooks.tokenizers import TokenizersEncoding, TokenizersTokenizer
from tokseam._ids import ID_BYTES, TokenIds, as_token_ids
from tokseam._references import signatures
from tokseam._references.tokenizers import TokenizersReference, copy_of

# The keys of a `BatchEncoding`, and the fields of an `Encoding` that they come from.
COLUMNS = {
    "input_ids": "ids",
    "token_type_ids": "type_ids",
    "attention_mask": "attention_mask",
    "special_tokens_mask": "special_tokens_mask",
}
# Any text of several tokens would do to read a layout from.
_SAMPLE_TEXT = "One 2, three."


class RowLayout(NamedTuple):
    """What the post-processor puts before a text, at each of its tokens, and after, by column.

    For BERT, which makes "[CLS] text [SEP]", that is:

        column                 before   inside   after
        input_ids              [101]             [102]
        token_type_ids         [0]      0        [0]
        attention_mask         [1]      1        [1]
        special_tokens_mask    [1]      0        [1]
    """

    before: dict[str, list[int]]
    inside: dict[str, int]
    after: dict[str, list[int]]

    @property
    def special_count(self) -> int:
        return len(self.before["input_ids"]) + len(self.after["input_ids"])


class BackendState:
    """An engine, and all else that holds only while the backend stays as it is.

    Args:
        backend: The app's own backend.
        signature: The signature that it had when `reference` was copied from it.
    """

    def __init__(
        self,
        backend: TokenizersTokenizer,
        signature: signatures.Signature,
        reference: TokenizersReference,
        lease: EngineLease,
    ) -> None:
        self._backend = backend
        self._signature = signature
        self._reference = reference
        # The engine could verify only against the copy. The drop-in asks the live tokenizer.
        self.handle = lease.bind(reference, verify=False)
        self.layouts = _layouts_of(reference)
        stage_bytes = sum(map(len, signature.stages))
        self.min_chars = policy.min_chars_for_signature_check(len(signature.added), stage_bytes)
        self._idle_copies: list[TokenizersTokenizer] = []  # See `encodings`.

    @property
    def can_answer(self) -> bool:
        """Tells whether results can be built from ids, and the engine still reuses any."""
        return bool(self.layouts) and self.handle.encoder().reuses

    def describes(self, tokenizer: hooks.PretrainedTokenizer) -> bool:
        """Tells whether the tokenizer still has the same backend, with the same signature."""
        backend = hooks.backend_of(tokenizer)
        return backend is self._backend and signatures.signature_of(backend) == self._signature

    def ids(self, texts: list[str], *, split: bool) -> list[TokenIds]:
        """Returns each text's ids, with no special ids, truncation or padding."""
        encoder = self.handle.encoder(split=split)
        if len(texts) > 1:
            return encoder.encode_batch(texts)
        if len(texts[0]) <= thresholds.MAX_MESSAGE_CHARS:
            return [as_token_ids(encoder.encode_memoized(texts[0]))]
        return [encoder.encode(texts[0])]

    def tokens(self, ids: TokenIds) -> list[str] | None:
        """Returns the tokens as `tokenize` gives them, or None if their ids do not tell."""
        numbers = ids.tolist()
        if not self._ids_of_irregular_tokens.isdisjoint(numbers):
            return None
        # The backend made each of these ids, so none of them lacks a token.
        return cast("list[str]", list(map(self._reference.source.id_to_token, numbers)))

    def encodings(
        self,
        texts: list[str],
        truncation: LengthSettings | None,
        padding: LengthSettings | None,
        *,
        split: bool,
        special: bool,
    ) -> list[TokenizersEncoding]:
        """Returns the library's own `Encoding`s, as the backend would have made them in this state.

        Settings live on a backend, so each caller needs a copy to itself.
        """
        try:
            backend = self._idle_copies.pop()  # Unlike a check for an empty list, this is atomic.
        except IndexError:
            backend = self._reference.new_copy(split=split)
        backend.encode_special_tokens = split
        if truncation:
            backend.enable_truncation(**truncation)
        else:
            backend.no_truncation()
        if padding:
            backend.enable_padding(**padding)
        else:
            backend.no_padding()
        encodings = backend.encode_batch(texts, add_special_tokens=special)
        self._idle_copies.append(backend)
        return encodings

    @cached_property
    def _ids_of_irregular_tokens(self) -> set[int | None]:
        """Returns the ids whose token may be written as in the text, and not as in the vocabulary.

        An added token with `lstrip` comes out as " <mask>", with the space that it swallowed. A
        Unigram model's unknown token comes out as the characters that it stands for.
        """
        model = self._reference.source.model
        irregular: set[int | None] = set()
        for token_id, token in self._signature.added.items():
            matches_other_text = token.lstrip or token.rstrip or token.normalized
            if matches_other_text or model.id_to_token(token_id) not in (None, token.content):
                irregular.add(token_id)
        pipeline = self._reference.pipeline()
        if pipeline.model_type == "Unigram":
            irregular.add(pipeline.read_model()["unk_id"])
        return irregular


def state_of(tokenizer: hooks.PretrainedTokenizer, lease: EngineLease) -> BackendState | None:
    """Binds an engine. None for a backend that cannot be copied, or whose changes do not show."""
    if not hooks.is_known_version():
        warn("tokseam does not know this version of transformers, so nothing is reused.")
        return None
    backend = hooks.backend_of(tokenizer)
    split = tokenizer.split_special_tokens
    signature = signatures.signature_of(backend)
    if signature is None:
        return None
    reference = copy_of(backend, split=split, limited=False, borrow=True)
    # Another thread may have changed the backend while it was being copied.
    if reference is None or signatures.signature_of(backend) != signature:
        return None
    return BackendState(backend, signature, reference, lease)


def chars_before_binding(tokenizer: hooks.PretrainedTokenizer) -> int:
    """Returns how much text must repeat to repay `state_of`, most of which is the fingerprint."""
    backend = hooks.backend_of(tokenizer)
    if signatures.known_fingerprint(backend):
        return 0
    return policy.chars_before_fingerprint(backend.get_vocab_size(with_added_tokens=False))


def _layouts_of(reference: TokenizersReference) -> dict[bool, RowLayout]:
    """Returns the layout for each value of `add_special_tokens`, or nothing if there is none.

    One example is enough, as the reference has shown that all texts get the same special ids.
    """
    special_ids = reference.special_ids
    if special_ids is None:
        return {}
    before_count = len(special_ids.before) // ID_BYTES
    after_count = len(special_ids.after) // ID_BYTES
    encode = reference.source.encode
    bare = _layout_of(encode(_SAMPLE_TEXT, add_special_tokens=False), 0, 0)
    special = _layout_of(encode(_SAMPLE_TEXT, add_special_tokens=True), before_count, after_count)
    if bare is None or special is None:
        return {}
    return {False: bare, True: special}


def _layout_of(
    encoding: TokenizersEncoding, before_count: int, after_count: int
) -> RowLayout | None:
    """Reads one example's layout. None unless each mask has one value for all the text's tokens."""
    layout = RowLayout({}, {}, {})
    end = len(encoding) - after_count
    for key, field in COLUMNS.items():
        values = getattr(encoding, field)
        layout.before[key] = values[:before_count]
        layout.after[key] = values[end:]
        if key != "input_ids":
            inside = set(values[before_count:end])
            if len(inside) != 1:
                return None
            layout.inside[key] = inside.pop()
    return layout

"""One state of a transformers tokenizer's backend, on its engine."""

from typing import Any, NamedTuple

from tokseam._base import thresholds
from tokseam._base.threads import cached_property
from tokseam._dropins import policy
from tokseam._engine.registry import EngineLease
from tokseam._hooks import transformers as hooks
from tokseam._hooks.stock import warn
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


class RowLayout(NamedTuple):
    """By column, what the post-processor puts before a text, at each of its tokens, and after."""

    before: dict[str, list[int]]
    inside: dict[str, int]
    after: dict[str, list[int]]

    @property
    def added(self) -> int:
        return len(self.before["input_ids"]) + len(self.after["input_ids"])


class BackendState:
    """An engine, and all else that holds only while the backend stays as it is."""

    def __init__(
        self,
        backend: Any,
        signature: signatures.Signature,
        reference: TokenizersReference,
        lease: EngineLease,
    ) -> None:
        self._backend, self._signature, self._reference = backend, signature, reference
        self.handle = lease.bind(reference, verify=False)
        self.layouts = _layouts_of(reference)  # By `add_special_tokens`.
        stage_bytes = sum(map(len, signature.stages))
        self.shortest = policy.min_chars_for_signature_check(len(signature.added), stage_bytes)
        self._spares: list[Any] = []  # Idle copies of the backend, for working out offsets.

    @property
    def can_answer(self) -> bool:
        return bool(self.layouts) and self.handle.encoder().reuses

    def describes(self, tokenizer: hooks.PretrainedTokenizer) -> bool:
        backend = hooks.backend_of(tokenizer)
        return backend is self._backend and signatures.signature_of(backend) == self._signature

    def ids(self, texts: list[str], *, split: bool) -> list[TokenIds]:
        encoder = self.handle.encoder(split=split)
        if len(texts) > 1:
            return encoder.encode_batch(texts)
        if len(texts[0]) <= thresholds.MAX_MESSAGE_CHARS:
            return [as_token_ids(encoder.encode_memoized(texts[0]))]
        return [encoder.encode(texts[0])]

    def tokens(self, ids: TokenIds) -> list[str] | None:
        """None if one of the tokens is spelled as in the text, and not as in the vocabulary."""
        numbers = ids.tolist()
        if not self._irregular.isdisjoint(numbers):
            return None
        return list(map(self._reference.source.id_to_token, numbers))

    def encodings(
        self, texts: list[str], truncation: Any, padding: Any, *, split: bool, special: bool
    ) -> list[Any]:
        """The library's own `Encoding`s, as the backend would have given them in this state."""
        try:  # Settings live on the backend, so each caller needs one to itself.
            backend = self._spares.pop()
        except IndexError:
            backend = self._reference.new_copy(split=split)
        backend.encode_special_tokens = split
        backend.enable_truncation(**truncation) if truncation else backend.no_truncation()
        backend.enable_padding(**padding) if padding else backend.no_padding()
        found: list[Any] = backend.encode_batch(texts, add_special_tokens=special)
        self._spares.append(backend)
        return found

    @cached_property
    def _irregular(self) -> set[int | None]:
        pipeline, model = self._reference.pipeline(), self._reference.source.model
        irregular: set[int | None] = {
            id
            for id, token in self._signature.added.items()
            if token.lstrip
            or token.rstrip
            or token.normalized
            or model.id_to_token(id) not in (None, token.content)
        }
        if pipeline.model_type == "Unigram":
            irregular.add(pipeline.read_model()["unk_id"])
        return irregular


def state_of(tokenizer: hooks.PretrainedTokenizer, lease: EngineLease) -> BackendState | None:
    """None for a backend that cannot be copied, or whose changes would not show."""
    if not hooks.is_known_version():
        warn("tokseam does not know this version of transformers, so nothing is reused.")
        return None
    backend, split = hooks.backend_of(tokenizer), tokenizer.split_special_tokens
    signature = signatures.signature_of(backend)
    reference = signature and copy_of(backend, split=split, limited=False, borrow=True)
    # Another thread may have changed it meanwhile.
    if signature is None or reference is None or signatures.signature_of(backend) != signature:
        return None
    return BackendState(backend, signature, reference, lease)


def chars_before_binding(tokenizer: hooks.PretrainedTokenizer) -> int:
    backend = hooks.backend_of(tokenizer)
    if signatures.known_fingerprint(backend):
        return 0
    return policy.chars_before_fingerprint(backend.get_vocab_size(False))


def _layouts_of(reference: TokenizersReference) -> dict[bool, RowLayout]:
    """Read them off one example. The reference has shown that they are the same for all texts."""
    special_ids, layouts = reference.special_ids, {}
    if special_ids is None:
        return {}
    for special in (False, True):
        encoding = reference.source.encode("One 2, three.", add_special_tokens=special)
        start = len(special_ids.before) // ID_BYTES if special else 0
        end = len(encoding) - (len(special_ids.after) // ID_BYTES if special else 0)
        columns = {key: getattr(encoding, field) for key, field in COLUMNS.items()}
        inside = {key: set(values[start:end]) for key, values in columns.items()}
        del inside["input_ids"]
        if any(len(values) != 1 for values in inside.values()):
            return {}
        layouts[special] = RowLayout(
            {key: values[:start] for key, values in columns.items()},
            {key: values.pop() for key, values in inside.items()},
            {key: values[end:] for key, values in columns.items()},
        )
    return layouts

"""How the service is set up, apart from its tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokseam import InvalidInput

# A library takes some hundred bytes for each character that it has to encode in one piece.
DEFAULT_MAX_UNCUT_CHARS = 2**20  # Characters with no cut among them,
DEFAULT_MAX_WHOLE_TEXT_CHARS = 2**23  # and in a text, if the tokenizer has no cuts at all.


@dataclass(frozen=True)
class ServiceSettings:
    model_names: Sequence[str]
    api_key: str | None = field(default=None, repr=False)
    max_body: int = 32 * 2**20
    max_stretch: int | None = None
    max_model_len: int | None = None
    chat_template: str | None = None
    trust_request_chat_template: bool = False
    embedding_model: str | None = None
    embedding_prefix: str = ""
    workers: int = 1

    def __post_init__(self) -> None:
        key = self.api_key
        if key is not None and not (key and key.isascii() and key.isprintable() and " " not in key):
            raise InvalidInput("The API key must be printable ASCII, not empty, with no spaces.")

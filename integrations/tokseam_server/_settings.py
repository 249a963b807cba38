"""Says how the service is set up, apart from its tokenizer."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tokseam import InvalidInput

# A tokenizer library takes some hundred bytes for each character that it has to encode in one
# piece, so one request could use up the memory. This many characters in a row may have no cut.
DEFAULT_MAX_UNCUT_CHARS = 2**20
# If the tokenizer has no cuts at all, the limit falls on every text, and so must be higher.
DEFAULT_MAX_WHOLE_TEXT_CHARS = 2**23


@dataclass(frozen=True)
class ServiceSettings:
    """Holds the flags of `tokseam serve`, whose help says what each means.

    The fields travel to the workers as JSON, so they must be plain values.
    """

    model_names: Sequence[str]  # MODEL, and then each --served-model-name.
    api_key: str | None = field(default=None, repr=False)
    max_body: int = 32 * 2**20  # In bytes. That is room for several million tokens of English.
    max_stretch: int | None = None  # Replaces both of the defaults above.
    max_model_len: int | None = None
    chat_template: str | None = None  # The template itself, and not its file's name.
    trust_request_chat_template: bool = False
    embedding_model: str | None = None
    embedding_prefix: str = ""
    workers: int = 1

    def __post_init__(self) -> None:
        if self.api_key is not None and not _is_usable_as_bearer_token(self.api_key):
            raise InvalidInput("The API key must be printable ASCII, not empty, with no spaces.")


def _is_usable_as_bearer_token(key: str) -> bool:
    if not key or " " in key:
        return False
    return key.isascii() and key.isprintable()

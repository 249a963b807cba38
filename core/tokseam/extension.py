"""What the integrations that ship with tokseam may import, beside `tokseam`'s public names.

This is no public interface: it may change with those integrations in any release. A test sees to it
that they use every name here. Each is imported on first use, since the integrations' patches are
loaded before an app starts.
"""

from typing import TYPE_CHECKING

from tokseam._base.lazy import lazy_exports

if TYPE_CHECKING:
    # Arguments and options.
    from tokseam._base.checks import check_ttl, require
    from tokseam._cli.files import read_text
    from tokseam._errors import InvalidType
    from tokseam._options import (
        DEFAULT_MEMORY_LIMIT,
        EngineName,
        Location,
        Options,
        Preload,
        is_disabled,
    )

    # isort: split
    # Getting a tokenizer, and what a `StatefulTokenizer` does not show to users.
    from tokseam._dropins.counting import bare_encoder
    from tokseam._dropins.tiktoken import for_counting, is_stock_encode
    from tokseam._references.loading import from_pretrained
    from tokseam._resolver import TokenizerSource, resolve
    from tokseam._tokenizer import (
        exact_chat_text,
        limit_uncut_length,
        nearest_chat_text,
        options_of,
        with_sessions_in_memory,
    )

    # isort: split
    # Messages, windows and embeddings.
    from tokseam._chat import NoSuchText, shows_tools
    from tokseam._embeddings import Embedder
    from tokseam._messages import InvalidMessage, as_json, read, read_tools, texts_of
    from tokseam._messages.estimate import (
        estimate_from_bytes,
        opening_markup,
        overhead_tokens,
        tokens_of,
    )
    from tokseam._window.facts import Describer
    from tokseam._window.history import History
    from tokseam._window.notes import NOTE_KEY
    from tokseam._window.stepping import StockTrim, stepped
    from tokseam._window.thinking import is_from_claude, is_signed, without_thinking
    from tokseam._window.window import Choice, Window

    # isort: split
    # Caching within the one memory limit.
    from tokseam._base.digest import digest, serialized
    from tokseam._engine.registry import EngineLease, shared_memo
    from tokseam._monitor.verify import ReuseSwitch

    # isort: split
    # Replacing another library's methods.
    from tokseam._dropins.subclasses import class_identity
    from tokseam._hooks.stock import origin_of, replacing, stock_of, warn
    from tokseam._install.import_hook import PatchPoint
    from tokseam._install.installation import installation
    from tokseam._monitor.meter import watched

    # isort: split
    # What differs between the versions of transformers.
    from tokseam._hooks.transformers import (
        has_backend,
        model_max_length_of,
        require_support,
        supports,
    )

    # isort: split
    # Safety under forks.
    from tokseam._base.threads import ProcessLock, cached_property
else:
    __getattr__, __dir__ = lazy_exports()
    __all__ = [name for name in __dir__() if name[0] != "_" and name != "TYPE_CHECKING"]

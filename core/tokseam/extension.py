"""What integrations may import, beside `tokseam`'s public names.

It serves the integrations that ship with tokseam, and may change with them in any release. Each
name is imported on first use, since their patches are loaded before an app starts.
"""

from typing import TYPE_CHECKING

from tokseam._base.lazy import lazy_exports

if TYPE_CHECKING:
    from tokseam._base.checks import check_ttl, require
    from tokseam._base.digest import digest
    from tokseam._base.threads import ProcessLock, cached_property
    from tokseam._cache.tiered import TieredCache
    from tokseam._chat import NoSuchText, Window, shows_tools
    from tokseam._cli.files import read_text
    from tokseam._cli.terminal import MODEL_HELP, EngineOption, complain
    from tokseam._dropins.counting import bare_encoder
    from tokseam._dropins.subclasses import class_identity
    from tokseam._dropins.tiktoken import for_counting, is_stock_encode
    from tokseam._embeddings import CACHE_LIMIT, MAX_EMBED_LEN, Embedder, window_of
    from tokseam._engine.registry import EngineLease, shared_memo
    from tokseam._errors import InvalidType
    from tokseam._hooks.stock import Method, origin_of, replacing, stock_of, warn
    from tokseam._hooks.transformers import (
        has_backend,
        model_max_length_of,
        require_support,
        supports,
    )
    from tokseam._install.import_hook import PatchPoint
    from tokseam._install.installation import installation
    from tokseam._messages import InvalidMessage, as_json, read, read_tools, texts_of
    from tokseam._messages.estimate import estimate_from_bytes, overhead_tokens, tokens_of
    from tokseam._monitor.meter import watched
    from tokseam._monitor.verify import is_due, report_mismatch
    from tokseam._options import (
        DEFAULT_MEMORY_LIMIT,
        EngineName,
        Location,
        Options,
        Preload,
        is_disabled,
    )
    from tokseam._references.loading import from_pretrained
    from tokseam._resolver import TokenizerSource, resolve
    from tokseam._tokenizer import (
        exact_chat_text,
        limit_uncut_length,
        nearest_chat_text,
        options_of,
        with_sessions_in_memory,
    )
else:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        TieredCache="_cache.tiered",
        NoSuchText="_chat",
        digest="_base.digest",
        require_support="_hooks.transformers",
        supports="_hooks.transformers",
        check_ttl="_base.checks",
        require="_base.checks",
        read_text="_cli.files",
        MODEL_HELP="_cli.terminal",
        EngineOption="_cli.terminal",
        complain="_cli.terminal",
        bare_encoder="_dropins.counting",
        class_identity="_dropins.subclasses",
        for_counting="_dropins.tiktoken",
        is_stock_encode="_dropins.tiktoken",
        CACHE_LIMIT="_embeddings",
        MAX_EMBED_LEN="_embeddings",
        Embedder="_embeddings",
        window_of="_embeddings",
        InvalidType="_errors",
        has_backend="_hooks.transformers",
        PatchPoint="_install.import_hook",
        installation="_install.installation",
        Window="_chat",
        shows_tools="_chat",
        InvalidMessage="_messages",
        as_json="_messages",
        read="_messages",
        read_tools="_messages",
        texts_of="_messages",
        overhead_tokens="_messages.estimate",
        estimate_from_bytes="_messages.estimate",
        tokens_of="_messages.estimate",
        watched="_monitor.meter",
        DEFAULT_MEMORY_LIMIT="_options",
        EngineName="_options",
        Location="_options",
        Options="_options",
        Preload="_options",
        is_disabled="_options",
        from_pretrained="_references.loading",
        EngineLease="_engine.registry",
        shared_memo="_engine.registry",
        TokenizerSource="_resolver",
        resolve="_resolver",
        Method="_hooks.stock",
        origin_of="_hooks.stock",
        replacing="_hooks.stock",
        stock_of="_hooks.stock",
        warn="_hooks.stock",
        ProcessLock="_base.threads",
        cached_property="_base.threads",
        exact_chat_text="_tokenizer",
        nearest_chat_text="_tokenizer",
        model_max_length_of="_hooks.transformers",
        limit_uncut_length="_tokenizer",
        options_of="_tokenizer",
        with_sessions_in_memory="_tokenizer",
        is_due="_monitor.verify",
        report_mismatch="_monitor.verify",
    )

__all__ = [
    "CACHE_LIMIT",
    "DEFAULT_MEMORY_LIMIT",
    "MAX_EMBED_LEN",
    "MODEL_HELP",
    "Embedder",
    "EngineLease",
    "EngineName",
    "EngineOption",
    "InvalidMessage",
    "InvalidType",
    "Location",
    "Method",
    "NoSuchText",
    "Options",
    "PatchPoint",
    "Preload",
    "ProcessLock",
    "TieredCache",
    "TokenizerSource",
    "Window",
    "as_json",
    "bare_encoder",
    "cached_property",
    "check_ttl",
    "class_identity",
    "complain",
    "digest",
    "estimate_from_bytes",
    "exact_chat_text",
    "for_counting",
    "from_pretrained",
    "has_backend",
    "installation",
    "is_disabled",
    "is_due",
    "is_stock_encode",
    "lazy_exports",
    "limit_uncut_length",
    "model_max_length_of",
    "nearest_chat_text",
    "options_of",
    "origin_of",
    "overhead_tokens",
    "read",
    "read_text",
    "read_tools",
    "replacing",
    "report_mismatch",
    "require",
    "require_support",
    "resolve",
    "shared_memo",
    "shows_tools",
    "stock_of",
    "supports",
    "texts_of",
    "tokens_of",
    "warn",
    "watched",
    "window_of",
    "with_sessions_in_memory",
]

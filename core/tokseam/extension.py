"""What integrations may import, beside `tokseam`'s public names.

It serves the integrations that ship with tokseam, and may change with them in any release. Each
name is imported on first use, since their patches are loaded before an app starts.
"""

from typing import TYPE_CHECKING

from tokseam._base.lazy import on_first_use

if TYPE_CHECKING:
    from tokseam._base.checks import check_ttl, require
    from tokseam._base.digest import digest
    from tokseam._base.threads import ProcessLock, cached_property
    from tokseam._cache.tiered import TieredCache
    from tokseam._chat import NoSuchText, Window, shows_tools
    from tokseam._cli.files import read_text
    from tokseam._cli.terminal import MODEL_HELP, EngineOption, complain
    from tokseam._dropins.counting import own_ids_function
    from tokseam._dropins.subclasses import same_name_namespace
    from tokseam._dropins.tiktoken import for_counting, is_stock_encode
    from tokseam._embeddings import CACHE_LIMIT, MAX_EMBED_LEN, Embedder, window_of
    from tokseam._engine.registry import Client, shared_memo
    from tokseam._errors import InvalidType
    from tokseam._hooks.stock import Method, origin_of, replacing, stock_of, warn
    from tokseam._hooks.transformers import has_backend, length_named_by, require_support, supports
    from tokseam._install.import_hook import PatchPoint
    from tokseam._install.installation import installation
    from tokseam._messages import Unreadable, as_json, read, read_tools, texts_of
    from tokseam._messages.estimate import tokens_beside_messages, tokens_by_bytes, tokens_of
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
        limit_stretches,
        nearest_chat_text,
        options_of,
        with_sessions_in_memory,
    )
else:
    __getattr__, __dir__ = on_first_use(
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
        own_ids_function="_dropins.counting",
        same_name_namespace="_dropins.subclasses",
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
        Unreadable="_messages",
        as_json="_messages",
        read="_messages",
        read_tools="_messages",
        texts_of="_messages",
        tokens_beside_messages="_messages.estimate",
        tokens_by_bytes="_messages.estimate",
        tokens_of="_messages.estimate",
        watched="_monitor.meter",
        DEFAULT_MEMORY_LIMIT="_options",
        EngineName="_options",
        Location="_options",
        Options="_options",
        Preload="_options",
        is_disabled="_options",
        from_pretrained="_references.loading",
        Client="_engine.registry",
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
        length_named_by="_hooks.transformers",
        limit_stretches="_tokenizer",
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
    "Client",
    "Embedder",
    "EngineName",
    "EngineOption",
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
    "Unreadable",
    "Window",
    "as_json",
    "cached_property",
    "check_ttl",
    "complain",
    "digest",
    "exact_chat_text",
    "for_counting",
    "from_pretrained",
    "has_backend",
    "installation",
    "is_disabled",
    "is_due",
    "is_stock_encode",
    "length_named_by",
    "limit_stretches",
    "nearest_chat_text",
    "on_first_use",
    "options_of",
    "origin_of",
    "own_ids_function",
    "read",
    "read_text",
    "read_tools",
    "replacing",
    "report_mismatch",
    "require",
    "require_support",
    "resolve",
    "same_name_namespace",
    "shared_memo",
    "shows_tools",
    "stock_of",
    "supports",
    "texts_of",
    "tokens_beside_messages",
    "tokens_by_bytes",
    "tokens_of",
    "warn",
    "watched",
    "window_of",
    "with_sessions_in_memory",
]

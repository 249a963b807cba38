"""Runs a transformers model in this process, and prefills only what its KV cache lacks."""

import asyncio
import queue
import threading
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from tokseam import InvalidInput, MissingExtra, StatefulTokenizer, TokseamError
from tokseam.extension import InvalidType, ProcessLock, supports
from tokseam_langchain._models.contract import Failure, Finish, GenerationRequest
from tokseam_langchain._models.kv import ReusableKvCache
from tokseam_langchain._models.text import Detokenizer, StopSequences

if TYPE_CHECKING:
    from torch import Tensor
    from transformers import PreTrainedModel

_DEFAULT_REPLY_TOKENS = 4096  # The longest reply, for a model with no limit on its context.
# Hands the reader, on another thread, a chunk of text, or the `Finish` or error that ends them.
Emit = Callable[[str | Finish | BaseException], object]


def load(name: str) -> "PreTrainedModel":
    """Loads a causal language model by its name or from a folder."""
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise MissingExtra(
            "A local model needs PyTorch: pip install torch. For a model behind a server, "
            "pass base_url."
        ) from error
    from transformers import AutoModelForCausalLM

    try:
        return AutoModelForCausalLM.from_pretrained(name)
    except Exception as error:  # Anything from a missing repository to a damaged file.
        raise InvalidInput(
            f"No model could be loaded from {name!r}. For a model behind a server, pass base_url. "
            f"transformers said: {error}"
        ) from error


def check(model: Any) -> None:
    """Raises `InvalidType` unless this looks like a causal language model of transformers."""
    if not hasattr(model, "generate") or getattr(model, "config", None) is None:
        raise InvalidType(
            "model must be a name, a folder or a transformers causal language model, "
            f"not {type(model).__name__}."
        )
    if model.config.is_encoder_decoder:
        raise InvalidType(f"{type(model).__name__} is an encoder-decoder, not a causal model.")


class Local:
    """The `Backend` for a transformers model. Pickles name this class, and hold its arguments.

    Requests run in turn, each on a thread of its own, so a reader that stalls delays no other.
    No thread outlives its request, so there is none for a fork or an exit to trip over.
    """

    def __init__(self, model: "PreTrainedModel", tokenizer: StatefulTokenizer, reuse: bool) -> None:
        self.name = str(model.name_or_path or type(model).__name__)
        self._model = model
        self._tokenizer = tokenizer
        self._kv = ReusableKvCache(model) if reuse else None
        self._lock = ProcessLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Local, (self._model, self._tokenizer, self._kv is not None)

    def context(self) -> int | None:
        """Returns the context length that the model's config gives or implies."""
        config = self._model.config.get_text_config(decoder=True)
        context = getattr(config, "max_position_embeddings", None)
        if not context:
            return None
        rope = getattr(config, "rope_parameters", None) or {}
        # Scaled positions reach further than the config says, where it gives the trained length.
        if rope.get("rope_type") in ("yarn", "dynamic"):
            trained = rope.get("original_max_position_embeddings") or context
            return int(max(context, trained * (rope.get("factor") or 1)))
        return int(context)

    def stream(self, request: GenerationRequest) -> Generator[str | Finish, None, None]:
        """Yields what the generating thread emits, and stops that thread if it is closed."""
        inbox: queue.SimpleQueue[str | Finish | BaseException] = queue.SimpleQueue()
        closed = self._start(request, inbox.put)
        try:
            item = inbox.get()
            while isinstance(item, str):
                yield item
                item = inbox.get()
        finally:
            closed.set()
        if isinstance(item, BaseException):
            raise item
        yield item

    async def astream(self, request: GenerationRequest) -> AsyncGenerator[str | Finish, None]:
        """Does what `stream` does, without blocking the event loop."""
        inbox: asyncio.Queue[str | Finish | BaseException] = asyncio.Queue()
        loop = asyncio.get_running_loop()

        def emit(item: str | Finish | BaseException) -> None:
            loop.call_soon_threadsafe(inbox.put_nowait, item)

        closed = self._start(request, emit)
        try:
            item = await inbox.get()
            while isinstance(item, str):
                yield item
                item = await inbox.get()
        finally:
            closed.set()
        if isinstance(item, BaseException):
            raise item
        yield item

    def _start(self, request: GenerationRequest, emit: Emit) -> threading.Event:
        """Starts to generate, and returns an event that the reader sets when it wants no more."""
        closed = threading.Event()

        def run() -> None:
            try:
                with self._lock():
                    if not closed.is_set():
                        emit(self._generate(request, emit, closed))
            except TokseamError as error:
                emit(error)
            except BaseException as error:  # Whatever it is, the reader must not wait for ever.
                failure = Failure(f"{self.name} failed with {type(error).__name__}: {error}")
                failure.__cause__ = error
                emit(failure)

        try:
            threading.Thread(target=run, name="tokseam-model").start()
        except RuntimeError:  # The interpreter is ending, and starts no more threads.
            run()
        return closed

    def _generate(self, request: GenerationRequest, emit: Emit, closed: threading.Event) -> Finish:
        """Runs the model, emits the reply's text as it comes, and returns how the reply ended."""
        import torch

        prompt = np.asarray(request.ids, np.int64)
        self._check_vocabulary(int(prompt.max()))
        options = self._options(request)
        decode = partial(self._tokenizer.decode, skip_special_tokens=request.markers is None)
        reply = _Reply(Detokenizer(decode, request.ids), request.stop, options, emit, closed)

        cache, cached_tokens = self._kv.take(prompt, options) if self._kv else (None, 0)
        if cache is not None:
            argument = "cache" if supports("generate(cache=)") else "past_key_values"
            options[argument] = cache

        ids = torch.from_numpy(prompt)[None].to(self._model.device)
        # A seed must not change the random numbers that the app draws afterwards.
        with suppress(_StopGeneration), torch.random.fork_rng(enabled=request.seed is not None):
            if request.seed is not None:
                torch.manual_seed(request.seed)
            self._model.generate(
                input_ids=ids, attention_mask=torch.ones_like(ids), streamer=reply, **options
            )
        if self._kv:
            self._kv.keep(cache, np.append(prompt, np.array(reply.ids, np.int64)))
        return Finish(reply.finish(), len(prompt), len(reply.ids), cached_tokens)

    def _options(self, request: GenerationRequest) -> dict[str, Any]:
        """Returns the arguments of `generate` for a request."""
        _refuse_what_needs_a_server(request)
        defaults = self._model.generation_config
        options: dict[str, Any] = {}
        eos_ids = self._eos_ids(request)
        if eos_ids:  # Nothing is padded, but `generate` warns if it has no id to pad with.
            options["pad_token_id"] = eos_ids[0]
        options.update(_sampling_options(request))
        options.update(request.extra, eos_token_id=eos_ids or None)

        wanted = options.get("max_new_tokens") or request.max_tokens or defaults.max_new_tokens
        options["max_new_tokens"] = self._room(len(request.ids), wanted)
        for name in ("num_beams", "num_return_sequences"):
            if (options.get(name, getattr(defaults, name)) or 1) > 1:
                raise InvalidInput(f"{name} must be 1: each request streams one reply.")
        return options

    def _eos_ids(self, request: GenerationRequest) -> list[int]:
        """Returns the ids that end a reply: the call's, else the model's, else the tokenizer's."""
        ids = request.extra.get("eos_token_id", self._model.generation_config.eos_token_id)
        if ids is None:
            ids = getattr(self._tokenizer.reference, "eos_token_id", None)
        if isinstance(ids, int):
            return [ids]
        return list(ids or ())

    def _room(self, prompt_tokens: int, wanted: int | None) -> int:
        """Returns the longest reply that is wanted and fits the context."""
        context = self.context()
        if not context:
            return wanted or _DEFAULT_REPLY_TOKENS
        if prompt_tokens >= context:
            raise Failure(
                f"The prompt has {prompt_tokens:,} tokens, and the context of {self.name} holds "
                f"{context:,}, reply included. Trim the history.",
                "overflow",
            )
        return int(min(wanted or context, context - prompt_tokens))

    def _check_vocabulary(self, largest: int) -> None:
        """Refuses an id out of range, which on a GPU would end the process's use of the device."""
        size = getattr(self._model.get_input_embeddings(), "num_embeddings", None)
        if size is not None and largest >= size:
            raise InvalidInput(
                f"The prompt holds the id {largest:,}, and {self.name} knows {size:,} tokens. "
                "Pass the model's own tokenizer."
            )


def _refuse_what_needs_a_server(request: GenerationRequest) -> None:
    if request.constraint or "response_format" in request.extra:
        raise InvalidInput(
            "response_format needs a server's constrained decoding, which a local model lacks. "
            "Pass base_url, or a logits_processor in model_kwargs."
        )
    if request.details:
        raise InvalidInput(
            "logprobs and sampled ids come only from a server, not a local model. Pass base_url."
        )


def _sampling_options(request: GenerationRequest) -> dict[str, Any]:
    """Translates `temperature` and `top_p`. With neither, the model's own settings hold."""
    if request.temperature == 0:
        return {"do_sample": False}
    settings = {"temperature": request.temperature, "top_p": request.top_p}
    given = {name: value for name, value in settings.items() if value is not None}
    if not given:
        return {}
    return {**given, "do_sample": True}


class _StopGeneration(Exception):
    """Leaves `generate` between two passes. A stopping criterion would cost one pass more."""


class _Reply:
    """The streamer that `generate` calls: first with the prompt, then with each new id."""

    def __init__(
        self,
        detokenizer: Detokenizer,
        stop: tuple[str, ...],
        options: dict[str, Any],
        emit: Emit,
        closed: threading.Event,
    ) -> None:
        self.ids: list[int] = []
        self._detokenizer = detokenizer
        self._stops = StopSequences(stop)
        self._eos_ids = options["eos_token_id"] or ()
        self._limit = options["max_new_tokens"]
        self._emit = emit
        self._closed = closed
        self._has_seen_prompt = False

    def put(self, ids: "Tensor") -> None:
        """Emits the text of new ids, and stops `generate` at a stop or if the reader has gone."""
        if not self._has_seen_prompt:
            self._has_seen_prompt = True
            return
        for id_ in ids.flatten().tolist():
            self.ids.append(id_)
            if id_ not in self._eos_ids:
                self._send(self._stops.push(self._detokenizer.push(id_)))
            if self._stops.met or self._closed.is_set():
                raise _StopGeneration

    def end(self) -> None:
        """Does nothing, as `generate` does not call this if we stop it. `finish` always runs."""

    def finish(self) -> str:
        """Emits the text that was held back, and returns the finish reason."""
        cut_short = len(self.ids) >= self._limit and self.ids[-1] not in self._eos_ids
        self._send(self._stops.push(self._detokenizer.flush(cut_short=cut_short)))
        self._send(self._stops.flush())
        if cut_short and not self._stops.met:
            return "length"
        return "stop"

    def _send(self, text: str) -> None:
        if text and not self._closed.is_set():
            self._emit(text)

"""Holds what `ChatTokseam` and `TokseamLLM` share: their options, backend and requests.

A call's options travel in one dict. `_options` makes it, each later step pops the options that it
deals with, and `_request` hands whatever is left to the backend.
"""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, SecretStr, ValidationError

from tokseam import InvalidInput, Session, StatefulTokenizer, TokenIds
from tokseam.extension import InvalidType, TokenizerSource, from_pretrained, resolve, warn
from tokseam_langchain._models import local
from tokseam_langchain._models.constraints import Constraint
from tokseam_langchain._models.contract import Backend, GenerationRequest
from tokseam_langchain._models.logprobs import pop_details
from tokseam_langchain._models.server import Server

_TEMPLATE_OPTIONS = {"chat_template_kwargs", "reasoning_effort"}
# The tokenizer's flags by which special tokens in a text are encoded as plain text.
_SPLITTING_FLAGS = ("split_special_tokens", "encode_special_tokens")


class Sampling(BaseModel):
    """The options that one call may override."""

    temperature: float | None = Field(default=None, ge=0, allow_inf_nan=False)
    """0 is greedy. None leaves it to the model or its server, as for `top_p` and `seed`."""
    top_p: float | None = Field(default=None, gt=0, le=1)
    seed: int | None = None
    max_tokens: int | None = Field(default=None, gt=0)
    """The longest reply. None allows the rest of the context."""
    stop: str | list[str] | None = None
    """The reply ends before the first of these texts."""


class TokenIdsModel(Sampling):
    """A model that is handed its prompt as ids."""

    model_config = ConfigDict(arbitrary_types_allowed=True, protected_namespaces=())

    model: Any = Field(repr=False)
    """With `base_url`, the served model's name. Else a name, a folder or a transformers model."""
    tokenizer: Any = None
    """A `StatefulTokenizer`, a library's tokenizer, a name or a path. None takes the model's."""
    base_url: str | None = Field(default=None, repr=False)
    """An OpenAI-compatible server, up to and with `/v1`. None runs the model in this process."""
    api_key: SecretStr | None = None
    timeout: float = Field(default=600, gt=0)
    """Seconds that the server may stay silent."""
    max_retries: int = Field(default=2, ge=0)
    model_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Further fields of the request's body, or further arguments of a local `generate`."""
    reuse_kv_cache: bool = True
    """Whether a local model keeps its KV cache from one call to the next."""
    session: Session | None = Field(default=None, exclude=True)
    """Is set to the prompt and its reply after each call that succeeds."""
    streaming: bool = False
    """Whether `invoke` reports each chunk to callbacks."""

    _backend: Backend = PrivateAttr()

    def _connect(self) -> None:
        """Loads the model and the tokenizer, and makes the backend.

        The fields are set to what was loaded, so that a model rebuilt from them loads nothing.
        """
        if isinstance(self.model, os.PathLike):
            self.model = os.fspath(self.model)
        if self.base_url is None:
            if isinstance(self.model, str):
                self.model = local.load(self.model)
            local.check(self.model)
            self.tokenizer = _stateful(self.tokenizer, self.model.name_or_path)
            self._backend = local.Local(self.model, self.tokenizer, reuse=self.reuse_kv_cache)
        elif isinstance(self.model, str):
            key = self.api_key.get_secret_value() if self.api_key else None
            self._backend = Server(self.model, self.base_url, key, self.timeout, self.max_retries)
            self.tokenizer = _stateful(self.tokenizer, self.model)
        else:
            raise InvalidType(
                f"With base_url, model must be the served name, not {type(self.model).__name__}."
            )

    def _options(self, call: Mapping[str, Any]) -> dict[str, Any]:
        """Returns `model_kwargs` overridden by a call's options, as a new dict.

        The template's variables are overridden one by one, and not all together.
        """
        options: dict[str, Any] = {}
        variables: dict[str, Any] = {}
        for given in (self.model_kwargs, call):
            layer = _flattened(given)
            variables |= layer.pop("chat_template_kwargs", {})
            options |= layer
        if variables:
            options["chat_template_kwargs"] = variables
        if options.get("reasoning_effort", "") is None:
            del options["reasoning_effort"]
        return options

    def _request(
        self,
        ids: TokenIds,
        stop: list[str] | None,
        options: Mapping[str, Any],
        markers: tuple[str, ...] | None = None,
        constraint: Constraint | None = None,
    ) -> GenerationRequest:
        """Makes the request from the remaining options. All but `Sampling`'s go in its `extra`."""
        if not ids:
            raise InvalidInput("The prompt has no tokens, so there is nothing to continue.")
        extra = dict(options)
        if stop is not None:
            extra["stop"] = stop
        for name in _TEMPLATE_OPTIONS & extra.keys():
            warn(f"{name} is ignored: it is for a chat template, and a plain prompt has none.")
            del extra[name]
        details = pop_details(extra)

        given = {name: extra.pop(name, getattr(self, name)) for name in Sampling.model_fields}
        try:
            sampling = Sampling(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInput(f"{first['loc'][0]} cannot be used: {first['msg']}.") from None
        stops = sampling.stop or []
        if isinstance(stops, str):
            stops = [stops]
        return GenerationRequest(
            ids,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=sampling.seed,
            stop=tuple(filter(None, stops)),  # An empty one would match at once.
            markers=markers,
            extra=extra,
            constraint=constraint,
            details=details,
        )

    def _session_of(self, options: dict[str, Any]) -> Session | None:
        """Pops the call's session from the options, or else returns the model's."""
        session = options.pop("session", self.session)
        if session is None or isinstance(session, Session):
            return session
        raise InvalidType(
            f"session must come from StatefulTokenizer.session, and is a {type(session).__name__}."
        )

    def _settings(self) -> dict[str, Any]:
        """Returns all that decides a reply, for cache keys and traces. It holds no secret."""
        reference = self.tokenizer.reference
        return {
            "model": self._backend.name,
            "base_url": getattr(self._backend, "address", None),
            "tokenizer": self.tokenizer.fingerprint[:16],
            **{name: True for name in _SPLITTING_FLAGS if getattr(reference, name, False)},
            "temperature": self.temperature,
            "top_p": self.top_p,
            "seed": self.seed,
            "max_tokens": self.max_tokens,
            "default_stop": self.stop,  # LangChain overwrites "stop" with the call's.
            "model_kwargs": self.model_kwargs,
        }


def _flattened(given: Mapping[str, Any]) -> dict[str, Any]:
    """Returns one set of options with ChatOpenAI's ways of writing them resolved.

    >>> _flattened({"max_tokens": 9, "extra_body": {"max_completion_tokens": 5, "top_k": 3}})
    {'max_tokens': 5, 'top_k': 3}
    """
    options: dict[str, Any] = {}
    extra_body = given.get("extra_body") or {}
    for name, value in (*given.items(), *extra_body.items()):
        if name == "extra_body":
            continue
        if name == "max_completion_tokens":
            name = "max_tokens"

        if name == "chat_template_kwargs":
            options[name] = {**options.get(name, {}), **(value or {})}
        elif value is None:  # It does not undo a value that was given under another name.
            options.setdefault(name, None)
        elif name == "max_tokens" and options.get(name) is not None:
            options[name] = min(value, options[name])  # Both limits hold.
        else:
            options[name] = value
    return options


def _stateful(given: TokenizerSource | None, model_name: str) -> StatefulTokenizer:
    """Returns the given tokenizer, or else the one that goes by the model's name."""
    if given is not None:
        return resolve(given)
    if not model_name:
        raise InvalidInput("The model has no name to load a tokenizer by. Pass tokenizer.")
    try:
        # Never one of tiktoken's: a server may well call an open model "gpt-4".
        return resolve(from_pretrained(model_name))
    except InvalidInput as error:
        raise InvalidInput(f"Pass tokenizer, as the model's name leads to none. {error}") from error

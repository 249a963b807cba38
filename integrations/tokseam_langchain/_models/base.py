"""The options, the backend and the request that `ChatTokseam` and `TokseamLLM` share."""

import os
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, SecretStr, ValidationError

from tokseam import InvalidInput, Session, StatefulTokenizer, TokenIds
from tokseam.extension import InvalidType, from_pretrained, resolve, warn
from tokseam_langchain._models import local
from tokseam_langchain._models.contract import Backend, GenerationRequest
from tokseam_langchain._models.server import Server

_FOR_TEMPLATES = {"chat_template_kwargs", "reasoning_effort"}
_SPLITTING = ("split_special_tokens", "encode_special_tokens")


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
    """Whether `invoke` reports each piece to callbacks."""

    _backend: Backend = PrivateAttr()

    def _connect(self) -> None:
        """Fields take what was loaded for them, so a model rebuilt from them loads nothing."""
        if isinstance(self.model, os.PathLike):
            self.model = os.fspath(self.model)
        if self.base_url is None:
            if isinstance(self.model, str):
                self.model = local.load(self.model)
            local.check(self.model)
            self.tokenizer = _stateful(self.tokenizer, self.model.name_or_path)
            self._backend = local.Local(self.model, self.tokenizer, self.reuse_kv_cache)
        elif isinstance(self.model, str):
            key = self.api_key.get_secret_value() if self.api_key else None
            self._backend = Server(self.model, self.base_url, key, self.timeout, self.max_retries)
            self.tokenizer = _stateful(self.tokenizer, self.model)
        else:
            raise InvalidType(
                f"With base_url, model must be the served name, not {type(self.model).__name__}."
            )

    def _options(self, call: Mapping[str, Any]) -> dict[str, Any]:
        """`model_kwargs` and then a call's options as one, with ChatOpenAI's spellings read."""
        options: dict[str, Any] = {}
        for given in (self.model_kwargs, call):
            layer: dict[str, Any] = {}
            variables = options.get("chat_template_kwargs", {})
            for name, value in (*given.items(), *(given.get("extra_body") or {}).items()):
                name = "max_tokens" if name == "max_completion_tokens" else name
                if name == "chat_template_kwargs":
                    variables = {**variables, **(value or {})}
                elif name == "max_tokens" and None not in (value, layer.get(name)):
                    layer[name] = min(value, layer[name])  # Both limits hold.
                elif name != "extra_body" and (value is not None or name not in layer):
                    layer[name] = value
            options |= layer | ({"chat_template_kwargs": variables} if variables else {})
        if options.get("reasoning_effort", "") is None:
            del options["reasoning_effort"]
        return options

    def _request(
        self,
        ids: TokenIds,
        stop: list[str] | None,
        options: Mapping[str, Any],
        markers: tuple[str, ...] | None = None,
    ) -> GenerationRequest:
        """Takes what is left of `_options`. What is not `Sampling`'s goes to the backend."""
        if not ids:
            raise InvalidInput("The prompt has no tokens, so there is nothing to continue.")
        extra = {**options, **({} if stop is None else {"stop": stop})}
        for name in _FOR_TEMPLATES & extra.keys():
            warn(f"{name} is ignored: it is for a chat template, and a plain prompt has none.")
            del extra[name]
        given = {name: extra.pop(name, getattr(self, name)) for name in Sampling.model_fields}
        try:
            sampling = Sampling(**given)
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInput(f"{first['loc'][0]} cannot be used: {first['msg']}.") from None
        stops = [sampling.stop] if isinstance(sampling.stop, str) else sampling.stop or []
        return GenerationRequest(
            ids,
            max_tokens=sampling.max_tokens,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            seed=sampling.seed,
            stop=tuple(filter(None, stops)),
            markers=markers,
            extra=extra,
        )

    def _session_of(self, options: dict[str, Any]) -> Session | None:
        session = options.pop("session", self.session)
        if session is None or isinstance(session, Session):
            return session
        raise InvalidType(
            f"session must come from StatefulTokenizer.session, and is a {type(session).__name__}."
        )

    def _settings(self) -> dict[str, Any]:
        """All that decides a reply, for cache keys and traces. It holds no secret."""
        return {
            "model": self._backend.name,
            "base_url": getattr(self._backend, "address", None),
            "tokenizer": self.tokenizer.fingerprint[:16],
            **{name: True for name in _SPLITTING if getattr(self.tokenizer.reference, name, False)},
            "temperature": self.temperature,
            "top_p": self.top_p,
            "seed": self.seed,
            "max_tokens": self.max_tokens,
            "default_stop": self.stop,  # LangChain overwrites "stop" with the call's.
            "model_kwargs": self.model_kwargs,
        }


def _stateful(given: Any, model_name: str) -> StatefulTokenizer:
    if given is not None:
        return resolve(given)
    if not model_name:
        raise InvalidInput("The model has no name to load a tokenizer by. Pass tokenizer.")
    try:
        # Never one of tiktoken's: a server may well call an open model "gpt-4".
        return resolve(from_pretrained(model_name))
    except InvalidInput as error:
        raise InvalidInput(f"Pass tokenizer, as the model's name leads to none. {error}") from error

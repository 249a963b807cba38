"""A test for each private name of another library's that tokseam uses. It fails if that goes."""

import diskcache
import openai_harmony
import pytest
import torch
from jinja2.utils import Namespace
from langchain_anthropic import ChatAnthropic
from langchain_core.messages import utils as message_utils
from langchain_openai import ChatOpenAI
from llama_index.core.memory import ChatMemoryBuffer, ChatSummaryMemoryBuffer
from transformers import BatchEncoding, GenerationMixin, MBartTokenizer
from transformers.utils import chat_template_utils

import tokseam
from tests.released import samples
from tests.support import zoo
from tests.support.cache import ROOT
from tokseam_langchain._counting import trimming


def parser():
    from transformers.utils.chat_parsing import ResponseParser
    from transformers.utils.chat_parsing.response_templates import load_response_template

    from tokseam_langchain._models.reply_templates import KNOWN_TEMPLATES

    return ResponseParser(load_response_template(KNOWN_TEMPLATES[0]), prefix="")


HOOKS = {
    samples.encoding: "_core_bpe _pat_str _mergeable_ranks _special_tokens",
    samples.pretrained: (
        "_tokenizer _encode_plus _convert_encoding _get_padding_truncation_strategies "
        "_eventual_warn_about_too_long_sequence"
    ),
    lambda: zoo.transformers("smollm2"): "_vocab _merges",
    lambda: zoo.transformers("t5"): "_vocab_scores",
    lambda: MBartTokenizer: "_switch_to_input_mode",
    lambda: BatchEncoding({}): "_encodings",
    lambda: chat_template_utils: "_compile_jinja_template _CONTROL_TOKEN_START _CONTROL_TOKEN_END",
    parser: "_close_current _reset_to_implicit _current _opened _captures _body _pos _buffer",
    lambda: GenerationMixin: "_supports_default_dynamic_cache",
    lambda: torch.zeros(1): "_version",
    lambda: openai_harmony.HarmonyEncoding(None): "_inner",
    lambda: ChatOpenAI: "_get_encoding_model",
    lambda: ChatAnthropic: "_client",
    lambda: message_utils: "_last_max_tokens",
    lambda: ChatMemoryBuffer: "_token_count_for_messages",
    lambda: ChatSummaryMemoryBuffer: "_token_count_for_messages",
    Namespace: "_Namespace__attrs",
    lambda: diskcache.Cache: "_con _sql_retry",
}
NAMED = [(make, name) for make, names in HOOKS.items() for name in names.split()]


@pytest.mark.parametrize(("make", "name"), NAMED, ids=[name for _, name in NAMED])
def test_the_library_has_it_and_the_docs_list_it(make, name):
    assert hasattr(make(), name)
    assert f"`{name}`" in (ROOT / "docs/private-hooks.md").read_text()


def test_the_variables_of_trim_messages():
    assert trimming._is_read_rightly(None)


def test_every_point_that_install_patches_fits():
    tokseam.install()
    assert tokseam.stats().patches_skipped == () and len(tokseam.stats().patches_applied) == 15


@pytest.mark.parametrize("name", HOOKS[samples.encoding].split()[1:3])
def test_an_encoding_without_one_is_left_to_itself(name):
    encoding = samples.encoding()
    delattr(encoding, name)
    assert tokseam.StatefulTokenizer(encoding).encode("the") == [257]
    with pytest.warns(RuntimeWarning, match="does not know this version of tiktoken"):
        assert tokseam.accelerate(encoding).encode("the") == [257]


def test_a_transformers_without_one_is_only_copied(monkeypatch):
    stock = samples.pretrained()
    monkeypatch.setattr(BatchEncoding, "__init__", lambda *_: None)
    with pytest.warns(RuntimeWarning, match="does not know this version"):
        assert type(tokseam.accelerate(stock)) is type(stock)


async def test_face_and_workflow_of_a_context():
    from llama_index.core.workflow import StartEvent, StopEvent, Workflow, step

    from tokseam_llama_index import _hooks as hooks

    class Asking(Workflow):
        @step
        async def ask(self, event: StartEvent) -> StopEvent:
            return StopEvent(hooks.workflow_of(hooks.step_context()) is self)

    assert await Asking().run()

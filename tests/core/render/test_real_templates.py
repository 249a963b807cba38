"""trl's templates under seeded edits, against transformers, and what a turn costs on them."""

from random import Random

import pytest
import transformers

from tests.support import corpus, quick
from tests.support.rendering import check_same, conversation, edits, first_form, lines_run
from tests.support.templates import QUICK, names, template
from tokseam._render.diagnose import template_route

pytestmark = pytest.mark.usefixtures("still_clock")
STOCK_NAMES = [name for name in names() if "training" not in name]


def is_flat(stock, tok, name):
    """Whether a turn runs about as many lines after 160 messages as after 40."""
    options = {"chat_template": template(name), "add_generation_prompt": True}
    form, lines = first_form(stock, Random(0), **options), []
    ending = conversation(Random(1), 12, form)
    turns = [at + 1 for at, message in enumerate(ending) if message["role"] == "user"][:3]
    for size in (40, 160):
        history = conversation(Random(size), size, form)
        for end in turns[:2]:
            tok.render_chat(history + ending[:end], **options)
        lines.append(lines_run(tok.render_chat, history + ending[: turns[2]], **options)[1])
    return lines[1] < 1.3 * lines[0]


@pytest.fixture(scope="module")
def flat():
    """Filled as the templates go by, since compiling them is most of the cost."""
    return {}


@pytest.mark.parametrize("name", quick.sample(names(), quick=QUICK))
def test_edits(stock, tok, flat, name):
    random, options = Random(name), {"chat_template": template(name)}
    fallbacks = tok.stats().fallbacks
    form = first_form(stock, random, **options)
    options["tools"] = corpus.TOOLS if form in ("tools", "json") else None
    rendered = [
        check_same(stock, tok, messages, add_generation_prompt=random.random() < 0.8, **options)
        for messages in edits(random, 16, form)
    ]
    if not any(rendered):  # It takes no system message, or no tools.
        options["tools"] = None
        plain = ([m for m in each if m["role"] != "system"] for each in edits(random, 16, form))
        rendered = [check_same(stock, tok, messages, **options) for messages in plain]
    assert any(rendered)
    assert tok.stats().fallbacks == fallbacks
    if name in STOCK_NAMES:
        flat[name] = is_flat(stock, tok, name)


@pytest.mark.full_run
def test_most_templates_run_a_few_iterations_a_turn(stock, tok, flat):
    growing = [n for n in STOCK_NAMES if not (flat[n] if n in flat else is_flat(stock, tok, n))]
    print(len(STOCK_NAMES) - len(growing), "of", len(STOCK_NAMES), "and not", growing)
    assert len(growing) <= 0.2 * len(STOCK_NAMES)


@pytest.mark.reuse
@pytest.mark.parametrize("name", ["qwen3", "qwen3_6", "llama3_1", "gptoss", "gemma4"])
def test_a_turn_costs_the_same_in_a_longer_conversation(stock, tok, name):
    assert is_flat(stock, tok, name)


@pytest.mark.full_run
@pytest.mark.reuse
@pytest.mark.parametrize("name", ["gptoss", "gemma4", "gemma4_v5"])
def test_first_sight_is_linear_where_transformers_is_quadratic(tok, name):
    short, long = (
        lines_run(tok.render_chat, conversation(Random(n), n), chat_template=template(name))[1]
        for n in (61, 244)
    )
    assert long < 5 * short


@pytest.mark.parametrize(("name", "is_light"), [("phi3", True), ("lfm2", True), ("llama3", False)])
def test_a_light_template_is_left_to_transformers_4(stock, tok, monkeypatch, name, is_light):
    monkeypatch.undo()
    is_left = is_light and transformers.__version__.startswith("4.")
    fallbacks = tok.stats().fallbacks
    assert is_flat(stock, tok, name) != is_left
    route, _ = template_route(stock.apply_chat_template, template(name))
    assert route == ("in full" if is_left else "incremental")
    assert tok.stats().fallbacks == fallbacks

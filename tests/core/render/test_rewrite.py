"""The example at the head of `_render/rewrite.py` is what the code does."""

import re

import jinja2
from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from tokseam._hooks.transformers import compiled_template
from tokseam._render import rewrite
from tokseam._render.dependencies import Dependency, Measure

BEFORE, AFTER = re.findall(r"(?m)(?:^    .*\n)+", rewrite.__doc__)


class AsWritten(NodeTransformer):
    """Spells what the rewriting adds in the way that the example does, and drops blank output."""

    def visit_EnvironmentAttribute(self, node):
        return nodes.Getattr(nodes.Name("hooks", "load"), node.name.split(".")[-1], "load")

    def visit_Const(self, node):
        if isinstance(node.value, tuple):
            return nodes.Tuple(list(map(nodes.Const, node.value)), "load")
        return node

    def visit_Scope(self, node):
        return self.generic_visit(node).body

    def visit_Output(self, node):
        printed = [self.visit(each) for each in node.nodes if type(each) is not nodes.TemplateData]
        return nodes.Output(printed) if printed else None


def test_the_template_before_and_after():
    environment = jinja2.Environment(extensions=["jinja2.ext.do"])
    rewritten = environment.parse(BEFORE)
    rewrite.add_hooks(rewritten)
    assert AsWritten().visit(rewritten) == AsWritten().visit(environment.parse(AFTER))


def test_a_new_question_resumes_the_loop_at_the_old_one():
    source = "{% set ns = namespace(last_question=question) %}" + BEFORE
    stock = compiled_template(source)
    template = rewrite.RewrittenTemplate(source, stock)
    roles = ["user", "assistant"] * 8 + ["user", "assistant", "tool", "assistant", "user"]
    messages = [{"role": r, "content": n, "reasoning": "Hm."} for n, r in enumerate(roles)]
    before = {"messages": messages[:20], "question": 16, "eos_token": "."}
    after = {"messages": messages, "question": 20, "eos_token": "."}

    _, first = template.resume(before, [], {})
    text, second = template.resume(after, [], first.records)
    assert text == stock.render(after)
    assert second.iteration_counts[0] == len(messages[16:])
    assert second.broken[0] == Dependency(Measure.NEGATED_VALUE, ("ns", "last_question"))

"""Templates that would be rendered wrongly if one rule of the analysis were missing."""

NS = "{% set ns = namespace(n=0, last=-1, found=false, text='') %}"
LAST_USER = (
    "{% for m in messages %}{% if m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}"
    "{% endfor %}"
)


def each(body, before="", after="", items="messages"):
    return f"{NS}{before}{{% for m in {items} %}}{body}|{{% endfor %}}{after}"


def shown(expression, before=""):
    return each(f"{{{{ {expression} }}}}", before)


def scan(items, body, after="{{ s.found }}{{ s.n }}", tail=""):
    start = "{% set s = namespace(found=false, n=0) %}"
    return each(f"{start}{{% for x in {items} %}}{body}{tail}{{% endfor %}}{after}")


def at_first(items, body):
    """A scan in the one iteration that no later turn runs again."""
    start = "{% if loop.first %}{% set s = namespace(found=false) %}"
    return each(f"{start}{{% for x in {items} %}}{body}{{% endfor %}}{{% endif %}}")


def guarded(body, test="not s.found", otherwise=""):
    return f"{{% if {test} %}}{body}{otherwise}{{% endif %}}"


FIND = "{% set s.n = s.n + 1 %}{% if x.role == 'tool' %}{% set s.found = true %}{% endif %}"
LATCH = "{% set s.found = true %}"
REST = "messages[loop.index:]"
BUMP = "{% macro bump() %}{% set ns.n = ns.n + 1 %}{% endmacro %}"
COUNT = "{% set ns.n = ns.n + 1 %}"
SIZE = "{% set size = messages|length %}"
# It ends on something that is no dict once the conversation is long.
LATE = "{% set xs = messages + ([5] if messages|length > 27 else []) %}"

TRAPS = {
    "strict equality": shown("m|tojson"),
    "a derived list": each("{{ m }}", items="messages|map(attribute='tool_calls', default=0)|list"),
    "a number's type": shown("x", "{% set x = [1, 1.0, true][messages|length % 3] %}"),
    "a bool compared": shown("x > 0 and x", "{% set x = [1, 2, true][messages|length % 3] %}"),
    "a number, then none": shown("x > 0", "{% set x = 5 if messages|length < 28 else none %}"),
    "a tuple or a list": shown("x", "{% set x = (1, 2) if messages|length % 2 else [1, 2] %}"),
    "an empty range": shown("x", "{% set x = range(messages|length, 0) %}"),
    "defined later": shown("x", "{% if messages|length % 2 %}{% set x = 1 %}{% endif %}"),
    "assigned afterwards": each("{{ bos_token }}", after="{% set bos_token = 'late' %}"),
    "a shadowed name": each("{{ size }}{% set size = 1 %}{{ size }}", SIZE),
    "an option that is shadowed": each(
        "{{ add_generation_prompt }}{% set add_generation_prompt = 0 %}"
    ),
    "an option": shown("add_generation_prompt"),
    **{f"loop.{name}": shown(f"loop.{name}") for name in ["index", "first", "last", "length"]},
    **{f"loop.{name}": shown(f"loop.{name}") for name in ["revindex", "revindex0", "depth"]},
    **{f"loop.{name}": shown(f"loop.{name}") for name in ("previtem", "nextitem")},
    "loop.cycle": shown("loop.cycle(1, 2, 3)"),
    "loop.changed": shown("loop.changed(m.role)"),
    "loop handed on": each("{% set o = loop %}{% for x in [1] %}{{ o.last }}{% endfor %}"),
    "an inner loop's loop": each("{% for x in [1, 2] %}{{ loop.index }}{% endfor %}"),
    "the outer loop in a filter": each("{% for x in [1] if loop.last %}x{% endfor %}"),
    "the length": shown("messages|length"),
    "the length compared": shown("loop.index0 < messages|length - 2"),
    "the length equal": shown("messages|length - 1 == loop.index0"),
    "a small length": shown("messages|length < 27"),
    "a large length": shown("messages|length > 26"),
    "two inputs compared": shown("ns.last < size - 2", LAST_USER + SIZE),
    "a float compared": shown("size > 25.5", SIZE),
    "a chain": shown("ns.last - 3 <= loop.index0 != ns.last", LAST_USER),
    "in a list": shown("size in [24, 26, 28]", SIZE),
    "compared and written": shown("loop.index0 > ns.last or ns.last", LAST_USER),
    "an item ahead": shown("messages[loop.index0 + 2]"),
    "the last item": shown("messages[-1].content"),
    "a slice": shown("messages[-2:]|length ~ messages[3:]|length"),
    "a namespace": each(COUNT + "{{ ns.n }}", after="{{ ns.n }}"),
    "a first value": each(COUNT + "{{ ns.n }}", "{% set ns.n = messages|length %}"),
    "an attribute made later": each(
        "{{ ns.z }}{% if m.role == 'tool' %}{% set ns.z = m.content %}{% endif %}"
    ),
    "an alias": each("{% set b.n = b.n + 1 %}{{ ns.n }}", "{% set b = ns %}"),
    "an alias at times": each(
        "{% set b.n = b.n + 1 %}{{ ns.n }}",
        "{% set b = ns if messages|length % 2 else namespace(n=0) %}",
    ),
    "an inner alias": each(
        "{% set b = ns %}{% set b.n = b.n + 1 %}{{ b.last }}", LAST_USER, "{{ ns.n }}"
    ),
    "a nested namespace": each(
        "{% set b = ns.inner %}{% set b.n = b.n + 1 %}",
        "{% set ns.inner = namespace(n=0) %}",
        "{{ ns.inner.n }}",
    ),
    "a namespace kept": each(
        "{% if loop.first %}{% set ns.b = namespace(k=0) %}{% endif %}"
        "{% set b = ns.b %}{% set b.k = b.k + 1 %}{{ b.k }}"
    ),
    "a namespace in a list": each(
        "{% set b = xs[0] %}{% set b.n = b.n + 1 %}", "{% set xs = [ns] %}", "{{ xs[0].n }}"
    ),
    "a subscripted namespace": shown("ns['last']", LAST_USER),
    "a dict's attribute": shown("d.size", "{% set d = {'size': messages|length} %}"),
    "a macro assigns": each("{{ bump() }}{{ ns.n }}", BUMP),
    "a macro reads": shown("f()", SIZE + "{% macro f() %}{{ size }}{% endmacro %}"),
    "a macro's default": shown("f()", SIZE + "{% macro f(a=size) %}{{ a }}{% endmacro %}"),
    "two macros": shown(
        "f()",
        "{% macro f() %}a{% endmacro %}"
        "{% if messages|length % 2 %}{% macro f() %}b{% endmacro %}{% endif %}",
    ),
    "a lazy input": shown("xs|first", "{% set xs = messages|selectattr('role', 'eq', 'user') %}"),
    "lazy items": each("{{ m.content }}{{ loop.last }}", items="messages|selectattr('content')"),
    "a cycler": shown("c.next()", "{% set c = cycler(1, 2, 3) %}"),
    "a joiner": shown("j()", "{% set j = joiner() %}"),
    "a bound method": shown("f()", "{% set f = (messages|length|string).upper %}"),
    "not a number": each(
        "{% if loop.first %}{% set ns.n = x %}{% endif %}{{ ns.n in [x] }}",
        "{% set x = (messages[0].role[:0] ~ 'nan')|float %}",
    ),
    "identity": shown("m.role is sameas messages[0].role"),
    "a set block": "{% set t %}" + shown("m.content") + "{% endset %}{{ t|upper }}",
    "a filter block": "{% filter upper %}" + shown("m.content") + "{% endfilter %}",
    "a generation block": "{% generation %}" + shown("m.content") + "{% endgeneration %}",
    "a generation block inside": each("{% generation %}{{ loop.last }}{% endgeneration %}"),
    "autoescape": "{% autoescape true %}" + shown("m.content") + "{% endautoescape %}",
    "break": each("{{ m.content }}{% if loop.index > 22 %}{% break %}{% endif %}", after="end"),
    "continue": each(COUNT + "{% if m.role == 'tool' %}{% continue %}{% endif %}{{ ns.n }}"),
    "else": "{% for m in messages %}{{ m.role }}{% break %}{% else %}none{% endfor %}",
    "else, unbroken": "{% for m in messages[:-1] %}{{ m.role }}{% else %}none{% endfor %}",
    "a filtered loop": each("{{ loop.index }}", items="messages if m.role == 'user'"),
    "recursion": "{% for m in messages recursive %}{{ m.id }}{{ loop(m.tool_calls) }}{% endfor %}",
    "an error": each(
        "{% if loop.index0 == ns.last - 22 %}{{ raise_exception('No') }}{% endif %}", LAST_USER
    ),
    "a scan": scan(REST, guarded(FIND)),
    "a scan to the end": scan(REST, "{% set s.n = s.n + 1 %}"),
    "a scan that counts": scan("range(loop.index, messages|length)", "{% set s.n = s.n + 1 %}"),
    "a scan by index": scan(
        "range(loop.index, messages|length)", guarded("{% set x = messages[x] %}" + FIND)
    ),
    "a scan that stops by number": scan(
        "range(loop.index, messages|length)", guarded("{% set s.n = x %}{% set s.found = x > 24 %}")
    ),
    "a scan from the end": scan("messages[-2:]", guarded(FIND)),
    "a scan too long": at_first("range(-99972, messages|length)", "{% break %}"),
    "a scan that writes": scan(REST, guarded(FIND), tail="."),
    "a scan with an else": scan(REST, guarded(FIND, otherwise="{% else %}.")),
    "a scan with a loop's else": scan(REST, guarded(FIND), tail="{% else %}none"),
    "a scan with an or": scan(REST, guarded(FIND, "not s.found or x.role == 'user'")),
    "a scan that waits": scan(
        REST, "{% if s.found and x.role == 'user' %}{% else %}" + FIND + "{% endif %}"
    ),
    "a scan that assigns": scan(REST, "{% set s.n = loop.index %}" + guarded(LATCH)),
    "a scan that raises": scan(REST, "{% set y = 1 // (24 - loop.index) %}" + guarded(FIND)),
    "a scan of each item's flag": scan(REST, guarded("{% set s.n = s.n + 1 %}", "x.content")),
    "a scan that unpacks": NS + "{% for a, b in ([[1, 2], [1, 2], [3]])[:] %}"
    "{% if not ns.found %}{% set ns.found = true %}{% endif %}{% endfor %}",
    "a lazy scan": NS + "{% set xs = messages|select %}{% for x in xs %}"
    "{% if not ns.found %}{% set ns.found = true %}{% endif %}{% endfor %}{{ xs|list|length }}",
    "a lazy scan that raises": scan("([1, 'a']|map('abs'))", guarded(LATCH)),
    "a latch": scan(REST, guarded(LATCH, "x.role == 'tool'")),
    "a latch that takes a value": scan(
        REST, guarded("{% set s.n = x.content %}", "x.role == 'user'")
    ),
    "a latch with an else": scan(REST, guarded(LATCH, "x.role == 'tool'", "{% else %}.")),
    "a latch that raises": "{% set xs = [{'a': 1}, {'a': 'b'}] %}"
    + scan("xs", guarded(LATCH, "x.a > 0")),
    "a latch over other things": LATE + at_first("xs", guarded(LATCH, "'role' in x")),
    "a scan whose loop is kept": scan(
        REST, guarded("{% set s.n = loop %}" + LATCH), "{{ s.n.index if s.found }}"
    ),
    "a scan whose macro is kept": scan(
        REST,
        guarded("{% macro f() %}{{ loop.index }}{% endmacro %}{% set s.n = f %}" + LATCH),
        "{{ s.n() if s.found }}",
    ),
    "a block assigned to a namespace": each(
        "{% set ns.text | upper %}{{ ns.text[-9:] }}{{ m.content }}{% endset %}{{ ns.text }}"
    ),
    "a block assigned to a dict": each(
        "{% if loop.first %}{% set d.first %}{{ m.content }}{% endset %}{% endif %}",
        "{% set d = {} %}",
        "{{ d }}",
    ),
    "a block assigned to a message": each(
        "{% if loop.last %}{% set m.content %}{{ m.content }}!{% endset %}{% endif %}{{ m }}"
    ),
    "a block assigned to two keys": each(
        "{% if loop.last %}{% set m.a, m.b %}xy{% endset %}{% endif %}{{ m }}"
    ),
    "a block assigned in a macro": each(
        "{{ f(m) if loop.last }}{{ m }}",
        "{% macro f(d) %}{% if not d %}{% elif 0 %}{% else %}{% set d.a %}x{% endset %}{% endif %}"
        "{% endmacro %}",
    ),
    "a variable named as our own": each(
        "{% set ns.text %}a{% endset %}{{ captured }}", "{% set captured = 1 %}"
    ),
    "a namespace swapped for a message": each(
        "{% if loop.last %}{% set b = ns %}{% set b, b.content = m, m.content ~ '!' %}{% endif %}"
        "{{ m.content }}"
    ),
    "two attributes at once": each("{% set ns.n, ns.last = ns.last, loop.index %}{{ ns.n }}"),
    "an indented text": shown("m.content|indent(2, true)"),
    "dict.fromkeys": shown("dict.fromkeys(m)"),
    "a macro's attribute": shown("bump.name", BUMP),
    "a printed namespace": each(
        "".join(f"{{% set ns.{letter} = 1 %}}" for letter in "hgfabcde"), after="{{ ns }}"
    ),
    "a macro that outlives its loop": each(
        "{% macro f() %}{{ loop.index }}{% endmacro %}{% set ns.f = f %}",
        after="{% for m in messages %}{{ ns.f() }}{% endfor %}",
    ),
    "a macro that sees a later loop": each(
        "{{ loop.index }}:{{ ns.f() }}",
        "{% for x in [1] %}{% macro f() %}{{ loop.index }}{% endmacro %}{% set ns.f = f %}"
        "{% endfor %}",
    ),
    "a scan that is measured later": each(
        "{% for x in messages %}{% set ns.kept = loop %}{% break %}{% endfor %}",
        after="{{ ns.kept.length }}",
    ),
    "a name that Python normalizes": shown("loop.index, ｌoop.index if ｌoop"),
    "a latch that Jinja cannot compile": at_first(
        "messages", guarded(LATCH, "x.role == 'user' or x.n == 1e999")
    ),
    "a call block that outlives its loop": each(
        "{% call keep() %}{{ loop.index }}{% endcall %}",
        "{% macro keep() %}{% set ns.f = caller %}{% endmacro %}",
        "{% for m in messages %}{{ ns.f() }}{% endfor %}",
    ),
}

# Each trap's route. These are rendered by transformers, and each render counts as a fallback.
LEFT_TO_TRANSFORMERS = {
    "identity",
    "autoescape",
    "a block assigned to a dict",
    "a block assigned to a message",
    "a block assigned to two keys",
    "a block assigned in a macro",
    "a namespace swapped for a message",
    "a macro's attribute",
    "a name that Python normalizes",
}
# These are rendered by tokseam, which must run their loop again even for the same messages.
RUN_IN_FULL = {
    # The loop's syntax rules it out.
    *("loop.depth", "loop.cycle", "loop.changed", "loop handed on", "recursion"),
    *("else", "else, unbroken", "a filtered loop", "a set block", "a filter block"),
    *("a generation block", "a macro that outlives its loop"),
    *("a call block that outlives its loop", "a scan whose macro is kept"),
    # It reads or keeps what is not plain data.
    *("an alias", "a nested namespace", "a namespace kept", "a namespace in a list", "two macros"),
    *("a lazy input", "lazy items", "a cycler", "a joiner", "a bound method", "not a number"),
    *("a lazy scan", "a scan that is measured later", "a macro that sees a later loop"),
    # Its first iteration reads the last message, which always counts as new.
    *("the last item", "a slice", "a scan to the end", "a scan from the end", "a scan that writes"),
    *("a scan with an else", "a scan with a loop's else", "a scan with an or", "a scan that waits"),
    *("a scan that assigns", "a scan that raises", "a scan of each item's flag"),
    *("a latch that takes a value", "a latch with an else", "a scan whose loop is kept"),
}
# transformers raises for these, and so must we.
ALWAYS_RAISE = {
    "a scan that unpacks",
    "a lazy scan that raises",
    "a latch that raises",
    "a latch that Jinja cannot compile",
}
# All the others are resumed.


def generated(random):
    """A few of those pieces, put together at random."""
    numbers = ["loop.index0", "loop.index", "ns.n", "ns.last", "size", "size - 2", "24", "flag"]
    numbers += ["messages|length - 1", "rest|length", "ns.last + 1", "loop.revindex"]
    items = ["m", "messages[loop.index]", "rest[loop.index0]", "messages[ns.n]", "loop.nextitem"]
    items += ["messages[0]", "messages[ns.last]", "loop.previtem"]
    lists = [REST, "rest[loop.index0:]", "rest", "messages[:loop.index0]", "messages[::-1]"]

    def test():
        a, b = random.choice(numbers[:2]), random.choice(numbers)
        comparison = random.choice(["<", "<=", "==", "!=", ">", ">="])
        item = random.choice(items)
        tests = [f"{a} {comparison} {b}", f"{b} {comparison} {random.choice(numbers)}", "loop.last"]
        return random.choice([*tests, tests[0], f"{item} and {item}.role == 'user'", "ns.found"])

    def statement(depth):
        kind = random.randrange(12 if depth < 2 else 8)
        if kind >= 8:
            return guarded(block(depth + 1), test(), "{% else %}" + block(depth + 1))
        found = random.choice([guarded(FIND), guarded(LATCH, "x.role == 'user'")])
        return [
            f"{{{{ {test()} }}}}",
            f"{{{{ {random.choice(items)} }}}}",
            f"{{{{ {random.choice(numbers if depth else numbers[:3])} }}}}",
            f"{{% set ns.found = {test()} %}}",
            random.choice([COUNT, "{{ bump() }}", "{% set ns.text = m.content %}{{ ns.text }}"]),
            "{% set s = namespace(found=false, n=0) %}"
            f"{{% for x in {random.choice(lists)} %}}{found}{{% endfor %}}{{{{ s.n, s.found }}}}",
            random.choice(["{% set size = 3 %}", "{% set rest = [m] %}", "{{ m.content }}"]),
            random.choice(["{% continue %}", "{% break %}", "."]) if depth else ".",
        ][kind]

    def block(depth):
        return "".join(statement(depth) for _ in range(random.randint(1, 2)))

    before = SIZE + BUMP + LAST_USER + "{% set rest = messages[1:] %}"
    before += "{% set flag = [1, true, 30, 2.5][messages|length // 4 % 4] %}"
    over = random.choice(["messages", "rest", "messages|selectattr('content')|list"])
    return each(block(0), before, "{{ ns.n, ns.found, ns.text }}", over)

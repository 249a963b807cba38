"""`tokseam prompts` gives the same report from a log in any of its shapes."""

import json

import pytest

from tests.support import corpus

SYSTEM = corpus.prose(0, 8000)


def calls(count=4, clock=True):
    """Yields each request and its reply."""
    history = []
    for turn in range(count):
        history.append({"role": "user", "content": f"Question {turn}, caf\u00e9\u2028?"})
        system = {"role": "system", "content": f"It is {turn * clock}:00. {SYSTEM}"}
        answer = {"role": "assistant", "content": f"Answer {turn}."}
        usage = {"prompt_tokens": 2000 + turn, "prompt_tokens_details": {"cached_tokens": 0}}
        yield (
            {"model": "gpt-4o", "messages": [system, *history]},
            {"choices": [{"message": answer}], "usage": usage},
        )
        history.append(answer)


def write(path, records, **options):
    path.write_text(
        "".join(f"{json.dumps(each, ensure_ascii=False)}\n" for each in records), **options
    )
    return path


SHAPES = {
    "pairs": lambda request, reply: [{"request": request, "response": reply}],
    "lines": lambda request, reply: [request, reply],
    "beside": lambda request, reply: [request | {"response": reply}],
    "batch": lambda request, reply: [{"body": request, "response": {"body": reply}}],
    "strings": lambda request, reply: [
        {"request": {"body": json.dumps(request)}, "response": {"body": json.dumps(reply)}}
    ],
    "events": lambda request, reply: [{"request": request, "response": [reply]}],
    "stream": lambda request, reply: [{"request": request, "reply": f"data: {json.dumps(reply)}"}],
    "a status": lambda request, reply: [
        {"request": request, "status": 429},
        {"request": request, "response": reply, "usage": {"total": 1}, "error": None},
    ],
    "embeddings": lambda request, reply: [
        {"model": "text-embedding-3", "input": "x"},
        request,
        reply,
    ],
    "refused first": lambda request, reply: [request, {"error": {"code": 429}}, request, reply],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_every_shape_gives_the_same_report(command, tmp_path, shape):
    records = [record for call in calls() for record in SHAPES[shape](*call)]
    result = command("prompts", "--json", write(tmp_path / "log", records, encoding="utf-8"))
    report = json.loads(result.out)
    assert (report["calls"], report["input_tokens"], report["cached_tokens"]) == (4, 8006, 0)
    (found,) = report["breaks"]
    assert found.keys() == {"cause", "place", "calls", "tokens", "advice"}
    assert list(found.values())[:4] == ["system", "System prompt, character 7", 3, 6003]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_requests_alone_in_several_files_give_estimates(command, tmp_path, encoding):
    requests = [request for request, _ in calls()]
    first = write(tmp_path / "1", requests[:2], encoding=encoding, newline="\r\n")
    second = write(tmp_path / "2", [requests[2:]], encoding=encoding)
    text = command("prompts", first, second).out
    assert "4 calls to gpt-4o sent about" in text and "  3  " in text and "It is" not in text
    assert "after:  It is 1:00" in command("prompts", "--show-text", first, second).out


@pytest.mark.parametrize(
    "at", [lambda n: 1.8e9 + 900 * n, lambda n: 1.8e12 + 9e5 * n, "2026-12-01T0{}:00:00Z".format]
)
def test_a_pause_is_read_from_the_time(command, tmp_path, at):
    records = [
        {"timestamp": at(number), "request": request, "response": reply}
        for number, (request, reply) in enumerate(calls(clock=False))
    ]
    result = command("prompts", "--json", write(tmp_path / "log", records, encoding="utf-8"))
    assert [each["cause"] for each in json.loads(result.out)["breaks"]] == ["expired"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no request"),
        ('{"messages": []}\n{"role": "user", "content": "Secret"}', "line 2 holds no request"),
        ('{"messages": []}\n{"messages": ["Secret', "line 2, column"),
        ('{"messages": "Secret"}', "line 1: it holds no messages"),
    ],
)
def test_a_bad_log_is_named_with_its_line(command, tmp_path, text, cause):
    (tmp_path / "log").write_text(text)
    result = command("prompts", "log")
    assert result.status == 1 and "log: " in result.err and cause in result.err
    assert "Secret" not in result.err and "--format" not in result.err

"""Seeded text of the kinds that agents handle. Each seed gives other text, and no text loops.

Prose and code are Python's own documentation and source, dealt out anew in pieces of a few words
or lines: real vocabulary, with no long stretch that a cache could have met before.
"""

import json
import os
import sysconfig
from base64 import b64encode
from collections.abc import Iterator
from functools import cache
from itertools import count as numbers
from pathlib import Path
from pydoc_data.topics import topics
from random import Random
from typing import Any

_TESTS = Path(__file__).resolve().parents[1]
_MODULES = "argparse ast configparser dataclasses difflib enum inspect ipaddress mailbox pdb \
pickle pydoc shutil smtplib statistics subprocess tarfile threading typing"
_CHINESE = (
    "我们 你们 他们 今天 明天 时间 问题 方法 系统 数据 模型 用户 文件 函数 结果 错误 服务器 网络 "
    "请求 回答 需要 可以 应该 已经 正在 没有 因为 所以 但是 如果 然后 这个 那些 一个 所有 非常 "
    "重要 简单 复杂 快速 分析 处理 计算 保存 读取 发送 检查 修改 学习 研究 发展 经济 社会 历史 "
    "文化 城市 北京 上海 天气 比赛 球队 音乐 电影 朋友 老师 学生 公司 市场 价格 产品 技术 世界 "
    "的 了 在 是 和 也 都 就 把 被 对 从 到 很 不 会 有 中 上 下 里 个 年 月 人 大 新"
)

#: Dicts of `name`, `why` and `parts`: fed in turn, the parts break "encode each and concatenate".
SEAMS: list[dict[str, Any]] = [
    json.loads(line) for line in (_TESTS / "data/seams.jsonl").read_bytes().splitlines()
]
#: The schema of the tool that `messages` calls.
TOOLS: list[dict[str, Any]] = [
    {
        "type": "function",
        "function": {
            "name": "read_file",
            "description": "Read a file of the project.",
            "parameters": {
                "type": "object",
                "properties": {"path": {"type": "string", "description": "The file's path."}},
                "required": ["path"],
            },
        },
    }
]


def prose(seed: int, chars: int) -> str:
    return _take(_sentences(Random(f"prose {seed}")), chars)


def code(seed: int, chars: int) -> str:
    return _take(_statements(Random(f"code {seed}")), chars)


def chinese(seed: int, chars: int) -> str:
    """Clauses of common words, with full-width punctuation and no spaces."""
    return _take(_clauses(Random(f"chinese {seed}")), chars)


def minified_json(seed: int, chars: int) -> str:
    """Records with no white space, cut off at `chars`."""
    return ("[" + _take(_records(Random(f"json {seed}")), chars))[:chars]


def base64(seed: int, chars: int) -> str:
    return b64encode(Random(f"base64 {seed}").randbytes(chars * 3 // 4 + 3)).decode()[:chars]


def transcript(seed: int, chars: int) -> str:
    """An agent's history as plain text: requests, tool calls, code and JSON results, answers."""
    return _take(_turns(Random(f"transcript {seed}")), chars)


def messages(seed: int, count: int, chars_each: int = 400) -> list[dict[str, Any]]:
    """OpenAI-format messages: a system prompt, then rounds of user, tool call, result and answer.

    A tool call is never left without its result, and a larger `count` extends a smaller one's
    whole rounds.
    """
    random = Random(f"messages {seed}")
    sentences, statements = _sentences(random), _statements(random)

    def say(role: str) -> dict[str, Any]:
        return {"role": role, "content": _take(sentences, chars_each)}

    history = [say("system")]
    while len(history) < count:
        history.append(say("user"))
        if count - len(history) >= 2:
            id_ = f"{random.getrandbits(36):09x}"  # Mistral's templates want nine characters.
            arguments = json.dumps({"path": f"src/{random.choice(_names())}.py"})
            function = {"name": "read_file", "arguments": arguments}
            call = {"id": id_, "type": "function", "function": function}
            result = _take(statements, chars_each)
            history.append({"role": "assistant", "content": "", "tool_calls": [call]})
            history.append({"role": "tool", "tool_call_id": id_, "content": result})
        history.append(say("assistant"))
    return history[:count]


def real_transcripts() -> list[dict[str, Any]]:
    """Conversations in the folder that TOKSEAM_TRANSCRIPTS names, or beside the checkout, if any.

    Each is a JSON file with OpenAI-format `messages` and perhaps `tools`; `name` is added.
    """
    beside = _TESTS.parents[1] / "shared/data/transcripts"
    files = sorted(Path(os.environ.get("TOKSEAM_TRANSCRIPTS") or beside).glob("*.json"))
    return [{"name": file.stem, **json.loads(file.read_bytes())} for file in files]


def _take(pieces: Iterator[str], chars: int) -> str:
    taken, length = [], 0
    while length < chars:
        taken.append(next(pieces))
        length += len(taken[-1])
    return "".join(taken)[:chars]


@cache
def _words() -> list[str]:
    words = " ".join(topics.values()).split()
    return [word for word in words if word.strip("*=-+|~^")]  # Less the rules of tables and titles.


@cache
def _names() -> list[str]:
    return sorted({word.lower() for word in _words() if word.isascii() and word.isalpha()})


@cache
def _lines() -> list[str]:
    files = (Path(sysconfig.get_path("stdlib"), f"{name}.py") for name in _MODULES.split())
    return "".join(file.read_text(encoding="utf-8") for file in files).splitlines(keepends=True)


def _run(random: Random, items: list[str], shortest: int, longest: int) -> list[str]:
    start = random.randrange(len(items) - longest)
    return items[start : start + random.randint(shortest, longest)]


def _sentences(random: Random) -> Iterator[str]:
    while True:
        words = [word for _ in range(3) for word in _run(random, _words(), 3, 8)]
        sentence = " ".join(words).rstrip(".,:;")
        yield sentence[:1].upper() + sentence[1:] + (".\n\n" if random.random() < 0.2 else ". ")


def _statements(random: Random) -> Iterator[str]:
    while True:
        yield from _run(random, _lines(), 1, 3)
        if random.random() < 0.3:
            yield f"        {random.choice(_names())} = {random.randrange(10_000)}\n"


def _clauses(random: Random) -> Iterator[str]:
    words, ends = _CHINESE.split(), ["，", "，", "，", "。", "。", "、", "？", "。\n"]
    while True:
        yield "".join(random.choices(words, k=random.randint(3, 12))) + random.choice(ends)


def _records(random: Random) -> Iterator[str]:
    for number in numbers(random.randrange(10**6)):
        name, first, second = random.choices(_names(), k=3)
        yield (
            f'{{"id":{number},"name":"{name}","score":{random.random() * 100:.3f},'
            f'"tags":["{first}","{second}"],"ref":"{random.getrandbits(32):08x}","next":null}},'
        )


def _turns(random: Random) -> Iterator[str]:
    sentences, statements, records = _sentences(random), _statements(random), _records(random)
    while True:
        yield f"user: {_take(sentences, random.randint(80, 400))}\n"
        for _ in range(random.randint(0, 2)):
            yield f'assistant: read_file({{"path": "src/{random.choice(_names())}.py"}})\n'
            result = statements if random.random() < 0.75 else records
            yield f"tool: {_take(result, random.randint(300, 2500))}\n"
        yield f"assistant: {_take(sentences, random.randint(200, 1000))}\n"

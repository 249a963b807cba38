"""The real chat templates in the trl wheel."""

from functools import cache

from tests.support import zoo


def names() -> list[str]:
    return sorted(file.stem for file in (zoo.package("trl") / "chat_templates").glob("*.jinja"))


@cache
def template(name: str) -> str:
    return (zoo.package("trl") / "chat_templates" / f"{name}.jinja").read_text("utf-8")

"""The command, run inside the test's process."""

from typing import NamedTuple

import pytest

from tokseam._cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    for name in ("TOKSEAM_STORE", "TOKSEAM_MODEL"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Result(exit.value.code, *capsys.readouterr())

    return run

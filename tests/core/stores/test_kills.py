"""What `save` returned from survives SIGKILL. kills.py does the same some hundreds of times."""

import os
import subprocess
import sys

import pytest

from tests.support import servers

pytestmark = pytest.mark.full_run


@pytest.mark.skipif(not hasattr(os, "fork"), reason="the writers are forked")
@pytest.mark.parametrize("options", [[], ["--redis"]], ids=["disk", "redis"])
def test_killed_writers_lose_no_save(options, pytestconfig):
    if options:
        servers.program("redis-server")
    command = [sys.executable, "-m", "tests.core.stores.kills", "--kills=20", *options]
    result = subprocess.run(
        command, cwd=pytestconfig.rootpath, capture_output=True, text=True, timeout=200
    )
    assert (result.returncode, result.stderr) == (0, "")
    assert "Nothing was lost: 20 kills" in result.stdout

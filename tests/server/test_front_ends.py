"""Other people's front ends and clients from npm. Each script of `front_ends/` is a `node:test` file."""

import os
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE

SCRIPTS = sorted((Path(__file__).parent / "front_ends").glob("*.test.js"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda script: script.name.removesuffix(".test.js"))
def test_a_front_end_chats(concierge, world, script):
    urls = getattr(concierge, "urls", [concierge.url])
    env = {**os.environ, "OSIER_URLS": " ".join(urls), "MOCK_URL": world.url}
    subprocess.run(["node", script], env=env, timeout=PATIENCE, check=True)

"""What the JavaScript tests share."""

import fcntl
import functools
import hashlib
import json
import shutil
import subprocess
from pathlib import Path

from harness import INSTALLS, WORDS

SOURCES = Path(__file__).parent / "js"


@functools.cache
def packages(sources=SOURCES):
    """The `node_modules` that a folder's `package-lock.json` pins, which is installed once."""
    folder = INSTALLS / f"js-{hashlib.sha256((sources / 'package-lock.json').read_bytes()).hexdigest()[:16]}"
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / ".lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".installed").exists():
            for name in ["package.json", "package-lock.json"]:
                shutil.copy(sources / name, folder)
            subprocess.run(["npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund"], cwd=folder, check=True)
            (folder / ".installed").touch()
    return folder / "node_modules"


def add_script(project, name, source):
    """Copies `js/SOURCE` into the project, beside the packages that it imports."""
    project.write(name, (SOURCES / source).read_bytes())
    if not (project.folder / "node_modules").exists():
        (project.folder / "node_modules").symlink_to(packages())


def run_token_by_token(project, provider, given=None):
    """Runs with a provider that sends the rest of its words only once the node has emitted the first."""
    was_released = []

    def words():
        yield WORDS[0]
        was_released.append(provider.may_go_on.wait(60))
        yield from WORDS[1:]

    usual_words = provider.words
    provider.words = words
    provider.may_go_on.clear()
    try:
        with project.start(given) as process:
            for line in process.stdout:
                project.printed += line
                event = json.loads(line)
                if event["event"] == "custom" and event["data"] == WORDS[0]:
                    provider.may_go_on.set()
    finally:
        provider.words = usual_words
        provider.may_go_on.set()
    assert was_released == [True], event
    return event

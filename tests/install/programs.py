import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).resolve() / "install"


def run(*command, cwd=None, env=None):
    """Returns what the command printed, which must succeed."""
    done = subprocess.run(command, cwd=cwd, env=os.environ | (env or {}), stdout=subprocess.PIPE, text=True, check=True)
    return done.stdout

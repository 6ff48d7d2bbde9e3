"""Does once, before the snapshot from which every program starts, what each would otherwise pay for."""

import builtins
import contextlib
import importlib
import io
import sys
from collections.abc import Callable

from osier_runtime import bundle, snapshot, unavailable

from . import immortality
from .output import Output

# Beside those that the interpreter has imported. Any other module is imported from memory, in each program that asks.
COMMON = """
    argparse array ast binascii calendar cmath codecs colorsys concurrent.futures.thread configparser contextlib
    difflib doctest email.message email.parser email.policy email.utils encodings.ascii encodings.cp1252
    encodings.latin_1 encodings.unicode_escape encodings.utf_16 encodings.utf_8_sig fnmatch getopt glob graphlib gzip
    html.parser ipaddress locale mimetypes numbers pickle platform queue shlex sqlite3 struct tarfile timeit tomllib
    unittest urllib.request xml.dom.minidom xml.etree.ElementTree zipfile zoneinfo
""".split()

# CPython rewrites bytecode that has run a few times, and many modules finish setting up on their first use.
REPEATS = 20
PROGRAMS = [
    "import json\nprint(json.dumps({'a': [1, 2.5, None]}), 1)\njson.loads('{\"a\": [1]}')",
    "import re\nfrom collections import Counter\nCounter(re.findall(r'(\\w+)\\s', 'a b')).most_common(1)",
    "import csv, io\n[float(row['a']) for row in csv.DictReader(io.StringIO('a\\n1\\n2'))]",
    "from statistics import *\nfor f in mean, median, stdev:\n    f([1.5, 2])",
    "from datetime import datetime\ndatetime.strptime('2000-01-02', '%Y-%m-%d').strftime('%b')",
    "from collections import *\nfor tally in Counter(), defaultdict(int):\n    tally['a'] += 1\n{'a': [1]}",
    "1 / 0",
]

HOLE_BYTES = 64 << 10
FILLING_BYTES = (4096, 512, 64, 0)
MOST_FILLING = 200_000
_filling: list[object] = []


def import_common_modules() -> None:
    for name in COMMON:
        importlib.import_module(name)


def restore_stock_import() -> None:
    """The SDK's check is only for a script's own files, and CPython has a fast path for its own `__import__`."""
    vars(builtins).update(__import__=unavailable._import)


def warm_up(run: Callable[[str], object]) -> None:
    with contextlib.redirect_stdout(Output(io.StringIO().write)):
        for program in PROGRAMS * REPEATS:
            run(program)


def hide_own_files() -> None:
    """Leaves the working directory to the files that the node is granted."""
    for path in bundle.OWN:
        del bundle.FILES[path]
    del bundle.FOLDERS[__package__]
    bundle.FOLDERS[""].remove(__package__)


def compact_once_loaded(function: str) -> None:
    """The interpreter's last act is `freeze`. All that it frees before then would leave new holes."""
    stock_freeze = snapshot.freeze

    def freeze() -> None:
        # With no input it runs no program, but it warms the interpreter's own way in and out.
        for _ in range(REPEATS):
            sys.modules["osier_interpreter"].WitWorld().run(function)
        immortality.request()
        fill_holes()
        snapshot.reserve(4 << 20)
        stock_freeze()

    snapshot.freeze = freeze


def fill_holes() -> None:
    """Takes up the small holes that are scattered over the heap, so that a program's objects lie together.

    `malloc` uses its smallest holes first, so they are gone once it gives a long run of adjacent blocks. The SDK's own
    `fill_holes` leaves the smallest ones, and those of a few kilobytes.
    """
    # Made whole beforehand, since a list that grows leaves holes of its own.
    _filling.extend([None] * MOST_FILLING)
    count = 0
    for size in FILLING_BYTES:
        run = previous = 0
        while run < HOLE_BYTES and count < MOST_FILLING:
            _filling[count] = block = bytes(size) if size else object()
            count += 1
            step = id(block) - previous
            run = run + step if 0 < step <= size + 48 else 0
            previous = id(block)

"""Does once, before the snapshot from which every program starts, what each would otherwise pay for."""

import builtins
import contextlib
import gc
import importlib
import io
from collections.abc import Callable

from osier_runtime import bundle, snapshot, unavailable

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


def compact() -> None:
    gc.collect()
    snapshot.fill_holes()
    snapshot.reserve(4 << 20)

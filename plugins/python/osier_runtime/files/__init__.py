"""A node's files: its bundle and `allow.files`, which are read-only, and a scratch folder in memory.

None of it goes through WASI, whose handles would not be valid in a task that starts from the snapshot.
"""

import builtins
import errno
import io
import os
import posixpath
import shutil
import tempfile
from typing import Any

from .. import adapters
from . import folders, streams, tree
from .tree import finish_loading

__all__ = ["finish_loading", "install"]


def expanduser(path: Any) -> Any:
    """There are no users, so the home folder is `HOME` or else the scratch folder."""
    path = os.fspath(path)
    first, slash, rest = os.fsdecode(path).partition("/")
    expanded = os.environ.get("HOME", f"/{tree.SCRATCH}") + slash + rest if first == "~" else path
    return os.fsencode(expanded) if isinstance(path, bytes) else expanded


def chdir(path: Any) -> None:
    if tree.resolve(path):
        raise tree.error(errno.ENOTSUP, path, "a node cannot change its working directory; give whole paths")


def adapt_sqlite(module: Any) -> None:
    """SQLite opens files through WASI, where it would find no such file and make an empty database."""
    stock_connect = module.connect

    def connect(database: Any, *args: Any, **keywords: Any) -> Any:
        if database and tree.resolve(database) in tree.scratch_files:
            message = "sqlite3 cannot open a file that Python wrote; pass its bytes to `Connection.deserialize`"
            raise tree.error(errno.ENOTSUP, database, message)
        return stock_connect(database, *args, **keywords)

    module.connect = connect


def install() -> None:
    for module in (builtins, io):
        vars(module).update(open=streams.open_file)
    vars(os).update(streams.OS_FUNCTIONS | folders.OS_FUNCTIONS, chdir=chdir)
    adapters.BY_MODULE["sqlite3"] = adapt_sqlite
    vars(posixpath).update(expanduser=expanduser)
    tempfile.tempdir = f"/{tree.SCRATCH}"
    # These two chose their functions when they were imported.
    vars(shutil).update(_rmtree_impl=vars(shutil)["_rmtree_unsafe"])
    vars(tempfile)["_TemporaryFileCloser"].cleanup.__defaults__ = (False, os.unlink)

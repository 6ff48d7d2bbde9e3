"""Runs a program, then prints its seconds and its peak memory in bytes on a last line.

A child's `ru_maxrss` starts at that of the process that made it, so this one is kept small.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ), 0)
print(time.perf_counter() - started, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024))
sys.exit(os.waitstatus_to_exitcode(status))

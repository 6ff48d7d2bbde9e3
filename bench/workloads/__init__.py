"""Each module is a workload: a docstring, and `measure(bench)`, which yields figures."""

"""The adapter's own errors."""


class Refusal(Exception):
    """A program, or a value, that cannot work here. Its message needs no traceback."""

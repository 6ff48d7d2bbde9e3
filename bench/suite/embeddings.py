"""Embeddings that take no time to make, so that only the search is measured."""

from collections.abc import Sequence

import numpy

DIMS = 384


def embed(texts: Sequence[str]) -> list[list[float]]:
    """A text ends in a number, which seeds its vector."""
    return [numpy.random.default_rng(int(text.split()[-1])).standard_normal(DIMS).round(6).tolist() for text in texts]

"""Turn logits, weights and rates into random draws. The same seed gives the same output.

The functions work on arrays, and `Pipeline` on Arrow streams and files.
"""

from ._functions import (
    cummax,
    cummin,
    cumsum,
    divergence,
    multinomial,
    poisson,
    random,
    sample,
    score,
    softmax,
    softmax_cdf,
    uniform,
    verify,
)
from ._generator import Generator
from ._native import Stream, set_threads, version
from ._pipeline import Pipeline, Prepared, Summary

__version__ = version()
__all__ = [
    "Generator",
    "Pipeline",
    "Prepared",
    "Stream",
    "Summary",
    "cummax",
    "cummin",
    "cumsum",
    "divergence",
    "multinomial",
    "poisson",
    "random",
    "sample",
    "score",
    "set_threads",
    "softmax",
    "softmax_cdf",
    "uniform",
    "verify",
]

# Written by scripts/write_stub.py, from the settings of the steps in Rust.

from collections.abc import Mapping, Sequence
from typing import Any, Self

from ._functions import Size
from ._native import Stream as Stream
from ._native import set_threads as set_threads
from ._pipeline import Names, Params, Path
from ._pipeline import Prepared as Prepared
from ._pipeline import Summary as Summary

__version__: str

def cummax(x: Any, axis: int = 0, *, by: Any = None, dtype: Any = "int64") -> Any:
    """The running maximum and its index. Ties go to the later index, and NaN sticks."""

def cummin(x: Any, axis: int = 0, *, by: Any = None, dtype: Any = "int64") -> Any:
    """The running minimum and its index. Ties go to the later index, and NaN sticks."""

def cumsum(x: Any, axis: int = 0, *, by: Any = None, exclusive: bool = False, reverse: bool = False) -> Any:
    """The running sum, in float64 or int64."""

def divergence(logits: Any, reference: Any, *, temperature: Any = None, kind: str = "kl") -> Any:
    """KL(logits, reference) along the last axis, in nats; or with `kind="js"`, Jensen-Shannon."""

def multinomial(
    cdf: Any,
    uniforms: Any = None,
    *,
    seed: Any = None,
    key: Any = None,
    encoding: str | None = None,
    draws: Any = None,
    check: bool | None = None,
    dtype: Any = None,
    counts: bool | None = None,
    generator: str | None = None,
    per: Any = None,
    stream: str | None = None,
) -> Any:
    """The first class whose entry is above u x the last entry, for `uniforms` or for `draws=` new ones."""

def poisson(
    rate: Any,
    size: Size = None,
    *,
    seed: Any = None,
    key: Any = None,
    draws: Any = None,
    generator: str | None = None,
    method: str | None = None,
    per: Any = None,
    stream: str | None = None,
) -> Any:
    """Poisson counts in the shape `size`, or that of `rate`. Each element is one row of the step."""

def random(
    distribution: str,
    size: Size = None,
    *,
    seed: Any = None,
    key: Any = None,
    mean: Any = None,
    sd: Any = None,
    mu: Any = None,
    sigma: Any = None,
    rate: Any = None,
    shape: Any = None,
    scale: Any = None,
    a: Any = None,
    b: Any = None,
    minimum: Any = None,
    alpha: Any = None,
    low: Any = None,
    mode: Any = None,
    high: Any = None,
    df: Any = None,
    p: Any = None,
    n: Any = None,
    cov: Any = None,
    lower: Any = None,
    upper: Any = None,
    draws: Any = None,
    uniforms: Any = None,
    per: Any = None,
    stream: str | None = None,
) -> Any:
    """Draws from a named distribution, in the shape `size` or that of the parameters, which broadcast.

    The settings are those of `Pipeline.random`, such as `shape`, `lower` and `uniforms`. Each element
    is one row of the step. `dirichlet` and `multivariate_normal` add an axis for their components.
    """

def sample(
    logits: Any = None,
    *,
    seed: Any = None,
    key: Any = None,
    weights: Any = None,
    encoding: str | None = None,
    allow: Any = None,
    allow_bits: Any = None,
    bias: Any = None,
    history: Any = None,
    prompt: Any = None,
    repetition_penalty: Any = None,
    frequency_penalty: Any = None,
    presence_penalty: Any = None,
    temperature: Any = None,
    top_k: Any = None,
    top_p: Any = None,
    min_p: Any = None,
    epsilon: Any = None,
    draws: Any = None,
    replacement: bool | None = None,
    at_most: bool | None = None,
    method: str | None = None,
    labels: Any = None,
    dtype: Any = None,
    counts: bool | None = None,
    logprob: bool | None = None,
    raw_logprob: bool | None = None,
    entropy: bool | None = None,
    raw_entropy: bool | None = None,
    top: Any = None,
    top_classes: bool | None = None,
    top_logprobs: bool | None = None,
    logsumexp: bool | None = None,
    uniforms: Any = None,
    generator: str | None = None,
    per: Any = None,
    stream: str | None = None,
) -> Any:
    """Draws a class along the last axis of `logits`, or of `weights=`.

    `key` (an array, or a tuple of them) identifies each row, so that its draws do not depend on its position. The settings are
    those of `Pipeline.sample`, such as `temperature`, `top_k`, `top_p`, `draws` and `replacement`.
    With `logprob=True` (or `raw_logprob`, `entropy`, `logsumexp`, `counts`) the result is a named tuple:
    the classes, and then those in the order given.
    """

def score(
    logits: Any = None,
    choice: Any = None,
    *,
    chosen: Any = None,
    weights: Any = None,
    encoding: str | None = None,
    allow: Any = None,
    allow_bits: Any = None,
    bias: Any = None,
    history: Any = None,
    prompt: Any = None,
    repetition_penalty: Any = None,
    frequency_penalty: Any = None,
    presence_penalty: Any = None,
    temperature: Any = None,
    top_k: Any = None,
    top_p: Any = None,
    min_p: Any = None,
    epsilon: Any = None,
    draws: Any = None,
    replacement: bool | None = None,
    at_most: bool | None = None,
    method: str | None = None,
    labels: Any = None,
    dtype: Any = None,
    counts: bool | None = None,
    logprob: bool | None = None,
    raw_logprob: bool | None = None,
    entropy: bool | None = None,
    raw_entropy: bool | None = None,
    top: Any = None,
    top_classes: bool | None = None,
    top_logprobs: bool | None = None,
    logsumexp: bool | None = None,
    uniforms: Any = None,
    generator: str | None = None,
    per: Any = None,
    seed: Any = None,
    stream: str | None = None,
) -> Any:
    """The log-probability with which `sample`, with the same settings, draws `choice`."""

def softmax(logits: Any, *, temperature: Any = None) -> Any:
    """Probabilities along the last axis."""

def softmax_cdf(
    logits: Any, *, temperature: Any = None, normalize: bool = True, dtype: Any = "float64"
) -> Any:
    """The running sum of the probabilities along the last axis."""

def uniform(
    size: Size = None,
    low: Any = 0,
    high: Any = 1,
    dtype: Any = "float64",
    *,
    seed: Any = None,
    key: Any = None,
    diag: Any = None,
    generator: str | None = None,
    per: Any = None,
    stream: str | None = None,
) -> Any:
    """Values in [low, high). Axis 0 of `size` counts the step's rows, and the rest is its `shape`.

    Arrays of bounds have one value for each row. bfloat16 comes back as its bits, in uint16.
    """

def verify(
    logits: Any,
    draft: Any,
    *,
    seed: Any = None,
    key: Any = None,
    draft_logits: Any = None,
    encoding: str | None = None,
    temperature: Any = None,
    top_k: Any = None,
    top_p: Any = None,
    dtype: Any = None,
    per: Any = None,
    stream: str | None = None,
) -> Any:
    """Speculative decoding: for each row, the accepted part of its `draft` and one more class.

    `logits` has the shape (rows, k + 1, classes), `draft` (rows, k), and `draft_logits=`, unless the
    draft was certain, (rows, k, classes). `temperature`, `top_k` and `top_p` apply to both.
    """

class Pipeline:
    """Steps with their shared settings. Each method gives a new pipeline, and leaves this one alone.

    `key` names the columns that identify a row. `on_error="null"` gives bad rows null outputs.
    `params` are the values that expressions know as `$name`; a run may replace them.
    """
    def __init__(
        self,
        seed: int | None = None,
        key: Names = (),
        on_error: str = "fail",
        replications: int | None = None,
        params: Params | None = None,
    ) -> None: ...
    @classmethod
    def from_toml(cls, path: Path) -> Self:
        """Reads a pipeline file."""

    def to_toml(self) -> str:
        """The pipeline as the text of a file. A table that was given in memory still needs a `path`."""

    def step(self, op: str, /, **settings: Any) -> Self:
        """Appends a step, with the settings of a pipeline file."""

    def sample(
        self,
        /,
        *,
        logits: str | Sequence[str] | None = None,
        weights: str | Sequence[str] | None = None,
        table: str | None = None,
        encoding: str | None = None,
        allow: str | Sequence[str] | None = None,
        allow_bits: str | None = None,
        bias: str | Sequence[str] | None = None,
        history: str | None = None,
        prompt: str | None = None,
        repetition_penalty: float | str | None = None,
        frequency_penalty: float | str | None = None,
        presence_penalty: float | str | None = None,
        temperature: float | str | None = None,
        top_k: float | str | None = None,
        top_p: float | str | None = None,
        min_p: float | str | None = None,
        epsilon: float | str | None = None,
        draws: float | str | None = None,
        replacement: bool | None = None,
        at_most: bool | None = None,
        method: str | None = None,
        labels: str | bool | None = None,
        group: str | Sequence[str] | None = None,
        match: str | Sequence[str] | None = None,
        as_of: str | None = None,
        carry: str | Sequence[str] | None = None,
        dtype: str | None = None,
        counts: str | None = None,
        logprob: str | None = None,
        raw_logprob: str | None = None,
        entropy: str | None = None,
        raw_entropy: str | None = None,
        top: float | str | None = None,
        top_classes: str | None = None,
        top_logprobs: str | None = None,
        logsumexp: str | None = None,
        uniforms: str | None = None,
        generator: str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Draw classes from logits, weights or a shared table

        `allow`, `bias`, the penalties, `temperature`, `top_k`, `top_p`, `min_p` and `epsilon` apply in
        that order.

         logits: A list or tensor column, or several scalar columns; with `group`, one scalar column
         weights: As `logits`, but proportional to the probabilities
         table: Instead of `logits` or `weights`, a shared table to draw an entry of
         encoding: The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz, float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
         allow: Booleans laid out as the logits; only classes that are true are available
         allow_bits: Lists of int32 or uint32; class i is available if bit i mod 32 of word i div 32 is set
         bias: Added to the logits: a column laid out as they are, or of maps from class to amount
         history: A column of lists of the classes made so far
         prompt: A column of lists of the classes that were given
         repetition_penalty: For a class in `history` or `prompt`, divides a positive logit and multiplies a negative one (default 1)
         frequency_penalty: Subtracted for each time that a class is in `history` (default 0)
         presence_penalty: Subtracted once from a class that is in `history` (default 0)
         temperature: Divides the logits; 0 takes the first maximum (default 1)
         top_k: Keep the k most likely classes (default 0, or -1: all)
         top_p: Keep the fewest most likely classes whose probability is at least p (default 1)
         min_p: Keep the classes at least this share as likely as the most likely (default 0)
         epsilon: Mix in this share of a uniform choice among the available classes (default 0)
         draws: Give a list of this many draws, instead of one
         replacement: Whether a class may be drawn again (default true)
         at_most: Without replacement, give a shorter list if too few classes are possible
         method: cdf (default), or gumbel, under which raising a logit moves rows only to its class
         labels: A column laid out as the logits, to draw from instead of indices; or true for the names of several scalar columns
         group: Consecutive rows that are equal in these columns are one distribution
         match: The columns whose values pick the table's group
         as_of: For a table that changes, the column of times; each row sees the changes up to its own
         carry: The table's columns to copy from the entry
         dtype: The type of indices: int32 (default) or int64
         counts: A new column for how often each class was picked
         logprob: A new column for the log-probability of each pick
         raw_logprob: The same for the raw distribution, to which only `allow` and `allow_bits` apply
         entropy: A new column for the entropy of the distribution drawn from, in nats
         raw_entropy: The same for the raw distribution
         top: How many of the raw distribution's likeliest classes to list
         top_classes: A new column for those classes, likeliest first
         top_logprobs: A new column for their log-probabilities
         logsumexp: A new column for the log of the sum of the exponentials of the allowed logits
         uniforms: A column of numbers from 0 to 1, or of lists of them, to use instead of the generator
         generator: keyed (default), mt19937, mt19937_64, rocrand_philox or mrg32k3a
         per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: the output's name)
         output: The new column
        """

    def score(
        self,
        /,
        *,
        choice: str | None = None,
        chosen: str | Sequence[str] | None = None,
        logits: str | Sequence[str] | None = None,
        weights: str | Sequence[str] | None = None,
        table: str | None = None,
        encoding: str | None = None,
        allow: str | Sequence[str] | None = None,
        allow_bits: str | None = None,
        bias: str | Sequence[str] | None = None,
        history: str | None = None,
        prompt: str | None = None,
        repetition_penalty: float | str | None = None,
        frequency_penalty: float | str | None = None,
        presence_penalty: float | str | None = None,
        temperature: float | str | None = None,
        top_k: float | str | None = None,
        top_p: float | str | None = None,
        min_p: float | str | None = None,
        epsilon: float | str | None = None,
        draws: float | str | None = None,
        replacement: bool | None = None,
        at_most: bool | None = None,
        method: str | None = None,
        labels: str | bool | None = None,
        group: str | Sequence[str] | None = None,
        match: str | Sequence[str] | None = None,
        as_of: str | None = None,
        carry: str | Sequence[str] | None = None,
        dtype: str | None = None,
        counts: str | None = None,
        logprob: str | None = None,
        raw_logprob: str | None = None,
        entropy: str | None = None,
        raw_entropy: str | None = None,
        top: float | str | None = None,
        top_classes: str | None = None,
        top_logprobs: str | None = None,
        logsumexp: str | None = None,
        uniforms: str | None = None,
        generator: str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Give the log-probability with which `sample` would make a given choice

        It takes the settings of `sample`; those that only steer random draws have no effect.

         choice: A column of indices or labels, or of lists of them
         chosen: Instead of `choice`, booleans or 0 and 1, laid out as the logits, that flag the chosen class
         logits: A list or tensor column, or several scalar columns; with `group`, one scalar column
         weights: As `logits`, but proportional to the probabilities
         table: Instead of `logits` or `weights`, a shared table to draw an entry of
         encoding: The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz, float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
         allow: Booleans laid out as the logits; only classes that are true are available
         allow_bits: Lists of int32 or uint32; class i is available if bit i mod 32 of word i div 32 is set
         bias: Added to the logits: a column laid out as they are, or of maps from class to amount
         history: A column of lists of the classes made so far
         prompt: A column of lists of the classes that were given
         repetition_penalty: For a class in `history` or `prompt`, divides a positive logit and multiplies a negative one (default 1)
         frequency_penalty: Subtracted for each time that a class is in `history` (default 0)
         presence_penalty: Subtracted once from a class that is in `history` (default 0)
         temperature: Divides the logits; 0 takes the first maximum (default 1)
         top_k: Keep the k most likely classes (default 0, or -1: all)
         top_p: Keep the fewest most likely classes whose probability is at least p (default 1)
         min_p: Keep the classes at least this share as likely as the most likely (default 0)
         epsilon: Mix in this share of a uniform choice among the available classes (default 0)
         draws: Give a list of this many draws, instead of one
         replacement: Whether a class may be drawn again (default true)
         at_most: Without replacement, give a shorter list if too few classes are possible
         method: cdf (default), or gumbel, under which raising a logit moves rows only to its class
         labels: A column laid out as the logits, to draw from instead of indices; or true for the names of several scalar columns
         group: Consecutive rows that are equal in these columns are one distribution
         match: The columns whose values pick the table's group
         as_of: For a table that changes, the column of times; each row sees the changes up to its own
         carry: The table's columns to copy from the entry
         dtype: The type of indices: int32 (default) or int64
         counts: A new column for how often each class was picked
         logprob: A new column for the log-probability of each pick
         raw_logprob: The same for the raw distribution, to which only `allow` and `allow_bits` apply
         entropy: A new column for the entropy of the distribution drawn from, in nats
         raw_entropy: The same for the raw distribution
         top: How many of the raw distribution's likeliest classes to list
         top_classes: A new column for those classes, likeliest first
         top_logprobs: A new column for their log-probabilities
         logsumexp: A new column for the log of the sum of the exponentials of the allowed logits
         uniforms: A column of numbers from 0 to 1, or of lists of them, to use instead of the generator
         generator: keyed (default), mt19937, mt19937_64, rocrand_philox or mrg32k3a
         per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: the output's name)
         output: The new column
        """

    def softmax(
        self,
        /,
        *,
        logits: str | Sequence[str] | None = None,
        encoding: str | None = None,
        temperature: float | str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Turn logits into probabilities

        logits: A list or tensor column, or several scalar columns
        encoding: The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz, float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
        temperature: Divides the logits; 0 takes the first maximum (default 1)
        output: The new column
        """

    def softmax_cdf(
        self,
        /,
        *,
        logits: str | Sequence[str] | None = None,
        encoding: str | None = None,
        temperature: float | str | None = None,
        normalize: bool | None = None,
        dtype: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Turn logits into a running sum of probabilities

        logits: A list or tensor column, or several scalar columns
        encoding: The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz, float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
        temperature: Divides the logits; 0 takes the first maximum (default 1)
        normalize: Scale each row to end in exactly 1 (default true)
        dtype: float64 (default), or float32, which cannot hold rare classes
        output: The new column
        """

    def multinomial(
        self,
        /,
        *,
        cdf: str | Sequence[str] | None = None,
        encoding: str | None = None,
        draws: float | str | None = None,
        uniforms: str | None = None,
        check: bool | None = None,
        dtype: str | None = None,
        counts: str | None = None,
        generator: str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Draw classes from stored CDFs

        A draw is the first class whose entry is strictly above u x the last entry.

         cdf: A list or tensor column, or several scalar columns, that never decrease along a row
         encoding: The floats that uint16 or uint8 values stand for: bfloat16, float8_e4m3fnuz, float8_e4m3fn, float8_e5m2 or float8_e5m2fnuz
         draws: Give a list of this many draws, instead of one
         uniforms: A column of numbers from 0 to 1, or of lists of them, to use instead of the generator
         check: Whether to read all of a long row to see that it is a CDF (default true, unless `softmax_cdf` made it)
         dtype: int32 (default) or int64
         counts: A new column for how often each class was drawn
         generator: keyed (default), mt19937, mt19937_64, rocrand_philox or mrg32k3a
         per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: the output's name)
         output: The new column
        """

    def verify(
        self,
        /,
        *,
        logits: str | None = None,
        draft: str | None = None,
        draft_logits: str | None = None,
        encoding: str | None = None,
        temperature: float | str | None = None,
        top_k: float | str | None = None,
        top_p: float | str | None = None,
        dtype: str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Check drafted classes against logits, as speculative decoding does

        It gives the accepted part of the draft and one more class, distributed exactly as `sample`'s.

         logits: A column with k + 1 vectors of logits in each row
         draft: A column of lists of k classes
         draft_logits: The k vectors of logits that they were drawn from; without it the draft was certain
         encoding: The floats that uint16 or uint8 values stand for, as in `sample`
         temperature: Divides both sets of logits; 0 takes the first maximum (default 1)
         top_k: Keep the k most likely classes of both (default 0: all)
         top_p: Keep the fewest most likely classes of both whose probability is at least p (default 1)
         dtype: The type of the classes: int32 (default) or int64
         per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: the output's name)
         output: The new column
        """

    def divergence(
        self,
        /,
        *,
        logits: str | Sequence[str] | None = None,
        reference: str | Sequence[str] | None = None,
        encoding: str | None = None,
        temperature: float | str | None = None,
        kind: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Measure how far the distribution of some logits lies from that of others, in nats

        logits: A list or tensor column, or several scalar columns
        reference: Other logits for the same classes
        encoding: The floats that uint16 or uint8 values stand for, as in `sample`
        temperature: Divides both sets of logits (default 1)
        kind: kl (default) for KL(logits, reference), or js for Jensen-Shannon
        output: The new column
        """

    def poisson(
        self,
        /,
        *,
        rate: float | str | None = None,
        draws: float | str | None = None,
        generator: str | None = None,
        method: str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Draw Poisson counts

        rate: The mean, from 0 to 1e15
        draws: Give a list of this many draws, instead of one
        generator: keyed (default), or rocrand_philox or mrg32k3a for rocRAND's counts
        method: With a rocRAND generator: alias (default) or cdf
        per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
        seed: A column of integers; each row draws as in a job with that seed
        stream: The name of the random stream (default: the output's name)
        output: The new column
        """

    def events(
        self,
        /,
        *,
        rate: float | str | None = None,
        table: str | None = None,
        match: str | Sequence[str] | None = None,
        start: float | str | None = None,
        end: float | str | None = None,
        order: str | None = None,
        period: float | str | None = None,
        profile: float | str | Sequence[Any] | None = None,
        keep_empty: bool | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Run a Poisson process for each row, and give one row for each event

        The new column holds the events' times, ascending in [start, end).

         rate: Events per unit of time, or per second between timestamps
         table: Instead of `rate`, a shared table whose total weight is the rate
         match: The columns whose values pick the table's group
         start: A number, or a column of numbers or timestamps (default 0)
         end: As `start` (default 1); or never, with `period` and the order time
         order: row (default) for each row's events in turn, or time to merge those of all rows
         period: Cut time into periods of this length, each with draws of its own, so that a later `end` only adds events
         profile: A list that multiplies the rate in each period in turn, and then starts over
         keep_empty: Keep a row that has no events, with a null time; later random steps give it null
         per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: the output's name)
         output: The new column
        """

    def uniform(
        self,
        /,
        *,
        low: float | str | None = None,
        high: float | str | None = None,
        dtype: str | None = None,
        shape: float | str | Sequence[Any] | None = None,
        diag: Mapping[str, Any] | None = None,
        generator: str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Draw uniform values in [low, high)

        low: The lower bound (default 0)
        high: The upper bound, which is never drawn (default 1)
        dtype: float64 (default), float32, float16, or bfloat16 (stored as uint16)
        shape: The sizes of each row's tensor, or a column that holds them (default: a scalar)
        diag: count, step and value: flat position i x (step + 1) gets the value, for i < count
        generator: keyed (default), mt19937, mt19937_64, rocrand_philox or mrg32k3a
        per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
        seed: A column of integers; each row draws as in a job with that seed
        stream: The name of the random stream (default: the output's name)
        output: The new column
        """

    def cummax(
        self,
        /,
        *,
        input: str | None = None,
        axis: float | str | None = None,
        by: str | Sequence[str] | None = None,
        index: str | None = None,
        dtype: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Keep a running maximum

        Ties go to the later position, NaN sticks, and a null leaves the maximum alone.

         input: A column of numbers or times, or of tensors of them
         axis: 0 (default) runs down the rows; other axes, negative ones too, run inside each
         by: On axis 0, keep a separate extreme for each value of these columns
         index: A new column for the position of the extreme
         dtype: The type of `index`: int64 (default) or int32
         output: The new column
        """

    def cummin(
        self,
        /,
        *,
        input: str | None = None,
        axis: float | str | None = None,
        by: str | Sequence[str] | None = None,
        index: str | None = None,
        dtype: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Keep a running minimum

        Ties go to the later position, NaN sticks, and a null leaves the minimum alone.

         input: A column of numbers or times, or of tensors of them
         axis: 0 (default) runs down the rows; other axes, negative ones too, run inside each
         by: On axis 0, keep a separate extreme for each value of these columns
         index: A new column for the position of the extreme
         dtype: The type of `index`: int64 (default) or int32
         output: The new column
        """

    def cumsum(
        self,
        /,
        *,
        input: str | None = None,
        axis: float | str | None = None,
        by: str | Sequence[str] | None = None,
        exclusive: bool | None = None,
        reverse: bool | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Keep a running sum

        It is added up in order: in int64 for integers and booleans, exactly for decimals, and else
        in float64.

         input: A column of numbers, or of tensors of them
         axis: 0 (default) runs down the rows; other axes, negative ones too, run inside each
         by: On axis 0, keep a separate sum for each value of these columns
         exclusive: Leave each value out of its own sum
         reverse: Sum from the end; only inside a row
         output: The new column
        """

    def random(
        self,
        /,
        *,
        distribution: str | None = None,
        mean: float | str | Sequence[Any] | None = None,
        sd: float | str | None = None,
        mu: float | str | None = None,
        sigma: float | str | None = None,
        rate: float | str | None = None,
        shape: float | str | None = None,
        scale: float | str | None = None,
        a: float | str | None = None,
        b: float | str | None = None,
        minimum: float | str | None = None,
        alpha: float | str | Sequence[Any] | None = None,
        low: float | str | None = None,
        mode: float | str | None = None,
        high: float | str | None = None,
        df: float | str | None = None,
        p: float | str | None = None,
        n: float | str | None = None,
        cov: float | str | Sequence[Any] | None = None,
        lower: float | str | None = None,
        upper: float | str | None = None,
        draws: float | str | None = None,
        uniforms: str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Draw from a named distribution

        Draws that share a stream rise and fall together, whatever their parameters.

         distribution: normal, lognormal, exponential, gamma, beta, pareto, weibull, triangular, student_t, bernoulli, binomial, geometric, negative_binomial, integer, dirichlet or multivariate_normal
         mean: normal: the mean (default 0); multivariate_normal: a list of means
         sd: normal: the standard deviation (default 1)
         mu: lognormal: the mean of the logarithm (default 0)
         sigma: lognormal: the standard deviation of the logarithm (default 1)
         rate: exponential: one over the mean (default 1)
         shape: gamma and weibull: the shape
         scale: gamma and weibull: the scale (default 1)
         a: beta: the first shape
         b: beta: the second shape
         minimum: pareto: the least value (default 1)
         alpha: pareto: the tail index; dirichlet: a list of concentrations
         low: triangular, and integer (default 0): the least value
         mode: triangular: the most likely value
         high: triangular: the greatest value; integer: one above it
         df: student_t: the degrees of freedom
         p: bernoulli, binomial, geometric and negative_binomial: the probability of a success
         n: binomial: the number of trials; negative_binomial: the number of successes
         cov: multivariate_normal: the covariance matrix, row after row
         lower: Draw only values that are at least this
         upper: Draw only values that are at most this
         draws: Give a list of this many draws, instead of one
         uniforms: A column of numbers between 0 and 1, or of lists of them, whose quantiles to give instead of drawing
         per: Draw as if these columns were the key, so that rows which are equal in them share their random numbers; with none, all rows of a replication do
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: the output's name)
         output: The new column
        """

    def derive(self, /, *, columns: Mapping[str, Any] | None = None) -> Pipeline:
        """Compute new columns from SQL expressions

        columns: name = expression; each may use those before it
        """

    def filter(self, /, *, where: str | None = None) -> Pipeline:
        """Keep the rows for which a SQL expression is true

        Rows keep their identities, so later draws are those of the unfiltered job.

         where: The condition
        """

    def explode(
        self,
        /,
        *,
        input: str | Sequence[str] | None = None,
        index: str | None = None,
        output: str | None = None,
    ) -> Pipeline:
        """Give one row for each element of a list

        The elements take the place of their lists. An empty list gives no row, and a null one a
        row of nulls.

         input: One list column, or several of equal length
         index: A new column for each element's position
         output: With one input, another name for its elements
        """

    def lookup(
        self,
        /,
        *,
        table: str | None = None,
        match: str | Sequence[str] | None = None,
        as_of: str | None = None,
        carry: str | Sequence[str] | None = None,
    ) -> Pipeline:
        """Copy columns from each row's entry in a shared table

        table: The table
        match: The column that holds the entry's label; or its group and then its label
        as_of: For a table that changes, the column of times; each row sees the changes up to its own
        carry: The table's columns to copy (default: all but those matched)
        """

    def aggregate(
        self,
        /,
        *,
        by: str | Sequence[str] | None = None,
        columns: Mapping[str, Any] | None = None,
        window: Mapping[str, Any] | None = None,
        if_empty: float | str | None = None,
    ) -> Pipeline:
        """Sum up groups of rows, over the whole input or in windows of time

        The result has one row for each window and group, sorted by them.

         by: The columns whose values make a group
         columns: name = an expression over count, sum, mean, min, max, var, stddev, stderr, covar, corr, first, last, arg_min, arg_max, median, quantile, approx_quantile or tail_mean
         window: time (a column), size, slide (default: size), lateness (default 0) and fill (default false)
         if_empty: The number that stands for a result which has no value, such as the maximum of an empty year
        """

    def sort(
        self, /, *, by: str | Sequence[str] | None = None, descending: str | Sequence[str] | None = None
    ) -> Pipeline:
        """Put all rows in order

        Equal rows stay in their order, and nulls come last. Rows that do not fit in memory go to disk.

         by: The columns to sort by
         descending: Those among them whose greatest values come first
        """

    def limit(self, /, *, n: float | str | None = None) -> Pipeline:
        """Keep the first rows, and then stop reading

        n: The number of rows
        """

    def totals(
        self,
        /,
        *,
        by: str | Sequence[str] | None = None,
        columns: Mapping[str, Any] | None = None,
        if_empty: float | str | None = None,
    ) -> Pipeline:
        """Give each row its group's results, as `aggregate` works them out

        Groups lie within a replication. Inside `repeat` they are summed up in every pass.

         by: The columns whose values make a group
         columns: name = an expression over the functions of `aggregate`
         if_empty: The number that stands for a result which has no value
        """

    def scan(
        self,
        /,
        *,
        by: str | Sequence[str] | None = None,
        state: Mapping[str, Any] | None = None,
        next: Mapping[str, Any] | None = None,
    ) -> Pipeline:
        """Carry state down the rows

        Each row gets the state as it is after that row. It starts anew in each replication.

         by: Keep a state for each value of these columns
         state: name = its first value, an expression over the key's first row
         next: name = its value after a row, an expression over that row and the state before it
        """

    def cross(self, /, *, table: str | None = None, carry: str | Sequence[str] | None = None) -> Pipeline:
        """Give each row once for each entry of a shared table

        Random steps after it draw anew for each entry, unless their `per` says otherwise.

         table: The table
         carry: The table's columns to copy (default: all)
        """

    def take(
        self,
        /,
        *,
        n: float | str | None = None,
        fraction: float | str | None = None,
        by: str | Sequence[str] | None = None,
        weight: float | str | None = None,
        per: str | Sequence[str] | None = None,
        seed: str | None = None,
        stream: str | None = None,
    ) -> Pipeline:
        """Keep a random sample of the rows, in their order

        A larger `n` or `fraction` holds the smaller.

         n: The number of rows for each value of `by`
         fraction: Instead of `n`, the chance that a row is kept
         by: The columns whose values make a stratum
         weight: Draw rows one after another in proportion to this; 0 or null is never taken
         per: Draw as if these columns were the key, so that `fraction` keeps or drops whole clusters
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: take)
        """

    def shuffle(
        self, /, *, per: str | Sequence[str] | None = None, seed: str | None = None, stream: str | None = None
    ) -> Pipeline:
        """Put all rows in a random order

        Every order is as likely. Rows that do not fit in memory go to disk.

         per: Draw as if these columns were the key, so that rows which are equal in them stay together
         seed: A column of integers; each row draws as in a job with that seed
         stream: The name of the random stream (default: shuffle)
        """

    def repeat(
        self,
        one_pass: Pipeline | None = None,
        /,
        *,
        times: float | str | None = None,
        index: str | None = None,
        state: Mapping[str, Any] | None = None,
        next: Mapping[str, Any] | None = None,
        until: str | None = None,
        emit: str | None = None,
    ) -> Self:
        """Appends a loop, in each pass of which the steps of `one_pass` run.

        Carry each row through time

        A pass runs the inner steps, works out every `next` from the values before any is replaced,
        and then tests `until`. Every pass draws anew.

         times: The most passes for a row
         index: A new column that counts the passes from 0
         state: name = its first value, an expression over the row
         next: name = its value after a pass
         until: A condition on the new state that ends a row's passes
         emit: last (default) for a row's final state, or each for a row for every pass
         step: The steps of one pass
        """

    def table(
        self,
        name: str,
        data: object,
        *,
        weight: str | None = None,
        label: str | None = None,
        group: Names = (),
        time: str | None = None,
        deleted: str | None = None,
        lateness: float | str | None = None,
        input_format: str | None = None,
        types: Mapping[str, str] | None = None,
        kafka: Params | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Self:
        """Adds a shared table, from a path or from Arrow.

        With `time` each row is a change, and steps take `as_of`. The settings after `lateness` are as in `run`.
        """

    def columns(self, names: Names) -> Self:
        """Chooses the result's columns. Columns that nothing needs are never read."""

    def after(self, step: str) -> Self:
        """Makes the result the rows as they are after the step with this output or name."""

    def device(self, name: str) -> Self:
        """Samples on "cpu", "rocm" or "cuda", with the same result. A missing device fails the run."""

    def explain(
        self, data: object = None, *, params: Params | None = None, types: Mapping[str, str] | None = None
    ) -> str:
        """The plan in words, for `data` as in `run`. No rows are worked on."""

    def run(
        self,
        data: object = None,
        *,
        params: Params | None = None,
        workers: int | None = None,
        batch_rows: int | None = None,
        memory: int | None = None,
        input_format: str | None = None,
        types: Mapping[str, str] | None = None,
        trickle: bool | None = None,
        kafka: Params | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Stream:
        """The result as a lazy Arrow stream, for a loop, `to_arrow()`, Polars or DuckDB.

        `data` is a path, a list of paths, any Arrow stream or a number of rows; by default the
        pipeline file's source. `memory` is in bytes. No file is written; see `write`.

        The settings from `input_format` on are those of a pipeline file's source. For text files,
        `comment` starts the lines to leave out, `decimal` is the decimal mark, and `dates` is
        "day-first" or "month-first".
        """

    def write(
        self,
        path: Path | None = None,
        data: object = None,
        *,
        params: Params | None = None,
        format: str | None = None,
        pace: Params | None = None,
        overwrite: bool = False,
        escape_formulas: bool | None = None,
        checkpoint: Path | None = None,
        checkpoint_every: float | None = None,
        workers: int | None = None,
        batch_rows: int | None = None,
        memory: int | None = None,
        input_format: str | None = None,
        types: Mapping[str, str] | None = None,
        trickle: bool | None = None,
        kafka: Params | None = None,
        comment: str | None = None,
        decimal: str | None = None,
        dates: str | None = None,
    ) -> Summary:
        """Runs to the end, and writes to `path` or else to the pipeline file's sinks.

        With a `checkpoint` directory, which is written every `checkpoint_every` seconds, the same
        call resumes a run that was cut short. It needs files as input, and a directory as output.

        `pace={"time": "at", "speed": 60}` holds rows back, so that their time passes that much
        faster than the clock. The other settings are as in `run`.
        """

    def prepare(self, schema: object, *, params: Params | None = None) -> Prepared:
        """Checks the steps against an Arrow schema, for processing batches on the caller's thread."""

class Generator:
    """The random functions as methods. Each call draws anew, and the same calls give the same draws.

    A pickled generator goes on from where it was, so give each worker one of `spawn`'s.
    """
    def __init__(self, seed: int | None = None) -> None: ...
    def spawn(self, count: int) -> list[Generator]:
        """Generators that are independent of this one and of each other."""

    def sample(
        self,
        /,
        logits: Any = None,
        *,
        key: Any = None,
        weights: Any = None,
        encoding: str | None = None,
        allow: Any = None,
        allow_bits: Any = None,
        bias: Any = None,
        history: Any = None,
        prompt: Any = None,
        repetition_penalty: Any = None,
        frequency_penalty: Any = None,
        presence_penalty: Any = None,
        temperature: Any = None,
        top_k: Any = None,
        top_p: Any = None,
        min_p: Any = None,
        epsilon: Any = None,
        draws: Any = None,
        replacement: bool | None = None,
        at_most: bool | None = None,
        method: str | None = None,
        labels: Any = None,
        dtype: Any = None,
        counts: bool | None = None,
        logprob: bool | None = None,
        raw_logprob: bool | None = None,
        entropy: bool | None = None,
        raw_entropy: bool | None = None,
        top: Any = None,
        top_classes: bool | None = None,
        top_logprobs: bool | None = None,
        logsumexp: bool | None = None,
        uniforms: Any = None,
        generator: str | None = None,
        per: Any = None,
        stream: str | None = None,
    ) -> Any:
        """Draws a class along the last axis of `logits`, or of `weights=`.

        `key` (an array, or a tuple of them) identifies each row, so that its draws do not depend on its position. The settings are
        those of `Pipeline.sample`, such as `temperature`, `top_k`, `top_p`, `draws` and `replacement`.
        With `logprob=True` (or `raw_logprob`, `entropy`, `logsumexp`, `counts`) the result is a named tuple:
        the classes, and then those in the order given.
        """

    def multinomial(
        self,
        /,
        cdf: Any,
        uniforms: Any = None,
        *,
        key: Any = None,
        encoding: str | None = None,
        draws: Any = None,
        check: bool | None = None,
        dtype: Any = None,
        counts: bool | None = None,
        generator: str | None = None,
        per: Any = None,
        stream: str | None = None,
    ) -> Any:
        """The first class whose entry is above u x the last entry, for `uniforms` or for `draws=` new ones."""

    def verify(
        self,
        /,
        logits: Any,
        draft: Any,
        *,
        key: Any = None,
        draft_logits: Any = None,
        encoding: str | None = None,
        temperature: Any = None,
        top_k: Any = None,
        top_p: Any = None,
        dtype: Any = None,
        per: Any = None,
        stream: str | None = None,
    ) -> Any:
        """Speculative decoding: for each row, the accepted part of its `draft` and one more class.

        `logits` has the shape (rows, k + 1, classes), `draft` (rows, k), and `draft_logits=`, unless the
        draft was certain, (rows, k, classes). `temperature`, `top_k` and `top_p` apply to both.
        """

    def poisson(
        self,
        /,
        rate: Any,
        size: Size = None,
        *,
        key: Any = None,
        draws: Any = None,
        generator: str | None = None,
        method: str | None = None,
        per: Any = None,
        stream: str | None = None,
    ) -> Any:
        """Poisson counts in the shape `size`, or that of `rate`. Each element is one row of the step."""

    def uniform(
        self,
        /,
        size: Size = None,
        low: Any = 0,
        high: Any = 1,
        dtype: Any = "float64",
        *,
        key: Any = None,
        diag: Any = None,
        generator: str | None = None,
        per: Any = None,
        stream: str | None = None,
    ) -> Any:
        """Values in [low, high). Axis 0 of `size` counts the step's rows, and the rest is its `shape`.

        Arrays of bounds have one value for each row. bfloat16 comes back as its bits, in uint16.
        """

    def random(
        self,
        /,
        distribution: str,
        size: Size = None,
        *,
        key: Any = None,
        mean: Any = None,
        sd: Any = None,
        mu: Any = None,
        sigma: Any = None,
        rate: Any = None,
        shape: Any = None,
        scale: Any = None,
        a: Any = None,
        b: Any = None,
        minimum: Any = None,
        alpha: Any = None,
        low: Any = None,
        mode: Any = None,
        high: Any = None,
        df: Any = None,
        p: Any = None,
        n: Any = None,
        cov: Any = None,
        lower: Any = None,
        upper: Any = None,
        draws: Any = None,
        uniforms: Any = None,
        per: Any = None,
        stream: str | None = None,
    ) -> Any:
        """Draws from a named distribution, in the shape `size` or that of the parameters, which broadcast.

        The settings are those of `Pipeline.random`, such as `shape`, `lower` and `uniforms`. Each element
        is one row of the step. `dirichlet` and `multivariate_normal` add an axis for their components.
        """

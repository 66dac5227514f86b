"""torch as its best user writes it: a few rows at a time, so that they stay in cache, in reused buffers."""

from collections.abc import Callable

import torch

from .harness import THREADS

# The values of a chunk, for each thread.
CHUNK = 1 << 17
Step = Callable[[slice, torch.Tensor], torch.Tensor]


def in_chunks(logits: torch.Tensor, step: Step) -> torch.Tensor:
    """Calls `step` with each chunk's rows and a buffer of their shape, and joins the results."""
    each = max(1, CHUNK // logits[0].numel()) * THREADS
    buffer = torch.empty(each, *logits.shape[1:])
    starts = range(0, len(logits), each)
    return torch.cat([step(slice(at, at + each), buffer[: len(logits) - at]) for at in starts])


def search(weights: torch.Tensor, draws: int = 1) -> torch.Tensor:
    """Draws from rows of weights, which it overwrites. It is faster than torch.multinomial."""
    cdf = weights.cumsum_(1)
    found = torch.searchsorted(cdf, torch.rand(len(cdf), draws) * cdf[:, -1:], right=True)
    return found.clamp_(max=cdf.shape[1] - 1)


def sample(logits: torch.Tensor, logprob: bool = False, entropy: bool = False) -> torch.Tensor:
    """A class from each row, with the statistics asked for."""

    def step(rows: slice, buffer: torch.Tensor) -> torch.Tensor:
        own = logits[rows]
        probabilities = torch.softmax(own, 1, out=buffer)
        if not logprob:
            return search(probabilities)
        logsumexp = own[:, :1] - probabilities[:, :1].log()
        more = [logsumexp - torch.linalg.vecdot(probabilities, own)[:, None]] if entropy else []
        classes = search(probabilities)
        return torch.cat([classes, own.gather(1, classes) - logsumexp, *more], 1)

    return in_chunks(logits, step)


def penalized(logits: torch.Tensor, history: torch.Tensor, top: int) -> torch.Tensor:
    """A draw under a repetition and a presence penalty, with the raw distribution's likeliest classes."""

    def step(rows: slice, buffer: torch.Tensor) -> torch.Tensor:
        logprobs, classes = torch.log_softmax(logits[rows], 1, out=buffer).topk(top)
        seen = logits[rows].gather(1, history[rows])
        seen = torch.where(seen > 0, seen / 1.1, seen * 1.1) - 0.3
        buffer.copy_(logits[rows]).scatter_(1, history[rows], seen)
        return torch.cat([search(torch.softmax(buffer, 1, out=buffer)), classes, logprobs], 1)

    return in_chunks(logits, step)


def score(logits: torch.Tensor, choice: torch.Tensor) -> torch.Tensor:
    """The log-probability of each row's choice."""
    return in_chunks(
        logits, lambda rows, buffer: torch.log_softmax(logits[rows], 1, out=buffer).gather(1, choice[rows])
    )


def softmax_cdf(logits: torch.Tensor, out: torch.Tensor) -> torch.Tensor:
    """The CDF of each row."""
    each = max(1, CHUNK // logits.shape[1]) * THREADS
    for own, cdf in zip(logits.split(each), out.split(each), strict=True):
        torch.softmax(own, 1, out=cdf).cumsum_(1)
    return out


def divergence(logits: torch.Tensor, reference: torch.Tensor) -> torch.Tensor:
    """KL(logits, reference)."""

    def step(rows: slice, buffer: torch.Tensor) -> torch.Tensor:
        logs = torch.log_softmax(logits[rows], 1, out=buffer)
        gaps = torch.log_softmax(reference[rows], 1).sub_(logs)
        return -torch.linalg.vecdot(logs.exp_(), gaps)

    return in_chunks(logits, step)


def verify(logits: torch.Tensor, draft: torch.Tensor, draft_logits: torch.Tensor) -> list[list[int]]:
    """Speculative decoding that reads no vector after the first class that it rejects."""
    results = []
    p, q = torch.empty(2, logits.shape[2])
    tests = torch.rand(draft.shape).tolist()
    for targets, classes, drafters, own in zip(logits, draft.tolist(), draft_logits, tests, strict=True):
        for at, (drafted, test) in enumerate(zip(classes, own, strict=True)):
            torch.softmax(targets[at], 0, out=p)
            torch.softmax(drafters[at], 0, out=q)
            if test * q[drafted].item() >= p[drafted].item():
                results.append([*classes[:at], int(search(p.sub_(q).clamp_(min=0)[None]))])
                break
        else:
            results.append([*classes, int(search(torch.softmax(targets[-1], 0, out=p)[None]))])
    return results

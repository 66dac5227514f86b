"""What decoders and trainers ask of real logits, for each logit."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import sortilege as sl
import torch

from . import careful
from .harness import Call, Result, compare, real_logits, workload

RNG = np.random.default_rng(1)


@workload
def language() -> Iterator[Result]:
    """512 rows of 50,257 classes."""
    logits = real_logits()
    tensor = torch.from_numpy(logits)
    plain = partial(sl.sample, logits, seed=1)

    def row(name: str, floor: float, ours: Call, theirs: Call, peer: str = "torch") -> Result:
        return compare(name, logits.size, floor, ours, {peer: theirs})

    yield row("sample with logprob", 4, partial(plain, logprob=True), partial(careful.sample, tensor, True))
    ours = partial(plain, logprob=True, entropy=True)
    yield row("sample with logprob and entropy", 3, ours, partial(careful.sample, tensor, True, True))
    allowed = RNG.random((len(logits), logits.shape[1] + 15)) < 0.5
    bits = np.packbits(allowed, axis=1, bitorder="little").view(np.int32)
    yield row("sample with allow_bits", 1 / 1.5, partial(plain, allow_bits=bits), plain, "no mask")
    flags = np.ascontiguousarray(allowed[:, : logits.shape[1]])
    yield row("sample with allow", 1 / 1.5, partial(plain, allow=flags), plain, "no mask")
    history = RNG.integers(0, logits.shape[1], (len(logits), 500))
    ours = partial(plain, history=history, repetition_penalty=1.1, presence_penalty=0.3, top=5)
    yield row(
        "penalties and top 5", 3, ours, partial(careful.penalized, tensor, torch.from_numpy(history), 5)
    )
    for dtype in torch.bfloat16, torch.float16:
        ours = partial(sl.sample, tensor.to(dtype), seed=1)
        yield row(f"sample from {str(dtype).removeprefix('torch.')}", 1, ours, plain, "float32")
    choice = plain().astype(np.int64)
    theirs = partial(careful.score, tensor, torch.from_numpy(choice)[:, None])
    yield row("score", 1.5, partial(sl.score, logits, choice), theirs)
    out = torch.empty_like(tensor)
    yield row("softmax", 1.25, partial(sl.softmax, logits), partial(torch.softmax, tensor, 1, out=out))
    ours = partial(sl.softmax_cdf, logits, dtype="float32")
    yield row("softmax_cdf to float32", 2, ours, partial(careful.softmax_cdf, tensor, out))
    # This noise makes a model that agrees with the first on about four drafts in five.
    other = logits + 0.6 * RNG.standard_normal(logits.shape, np.float32)
    theirs = partial(careful.divergence, tensor, torch.from_numpy(other))
    yield row("divergence", 3, partial(sl.divergence, logits, other), theirs)
    targets = logits.reshape(-1, 4, logits.shape[1])
    drafters = np.ascontiguousarray(other.reshape(targets.shape)[:, :3])
    draft = sl.sample(drafters, seed=2)
    theirs = partial(careful.verify, *map(torch.from_numpy, (targets, draft, drafters)))
    yield row(
        "verify, 3 drafted", 3, partial(sl.verify, targets, draft, draft_logits=drafters, seed=1), theirs
    )
    flat = RNG.standard_normal((98, 262_144), np.float32) / 10
    peers: dict[str, Call] = {"torch": partial(careful.sample, torch.from_numpy(flat))}
    yield compare("sample, flat rows of 262,144", flat.size, 0, partial(sl.sample, flat, seed=1), peers)

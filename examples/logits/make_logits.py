"""Writes next-token logits of distilbert/distilgpt2. Needs torch, transformers and pyarrow."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from numpy.typing import NDArray
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"
PROMPTS = ["The weather tomorrow will be", "She opened the door and"]


def rollouts(prompts: list[str], steps: int) -> NDArray[np.float32]:
    """Continues each prompt by sampling; returns logits of shape (prompts, steps, vocabulary)."""
    torch.manual_seed(0)
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    sequences = []
    for prompt in prompts:
        result = model.generate(
            **tokenizer(prompt, return_tensors="pt"),
            do_sample=True,
            min_new_tokens=steps,
            max_new_tokens=steps,
            output_logits=True,
            return_dict_in_generate=True,
            pad_token_id=tokenizer.eos_token_id,
        )
        sequences.append(torch.cat(result.logits).numpy())
    return np.stack(sequences)


def main() -> None:
    """Writes the sample that the examples read."""
    logits = rollouts(PROMPTS, steps=3)
    sequences, steps, vocabulary = logits.shape
    table = pa.table(
        {
            "sequence": np.repeat(np.arange(sequences), steps),
            "at": np.tile(np.arange(steps), sequences),
            "logits": pa.FixedSizeListArray.from_arrays(logits.reshape(-1), vocabulary),
        }
    )
    pq.write_table(
        table,
        Path(__file__).with_name("distilgpt2.parquet"),
        compression="zstd",
        use_dictionary=False,
        use_byte_stream_split=["logits.list.element"],
    )


if __name__ == "__main__":
    main()

"""Continues some prompts with a small model, with Sortilege as its sampler. Needs torch and transformers."""

import sortilege as sl
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "distilbert/distilgpt2"


@torch.no_grad()
def decode(model: torch.nn.Module, prompt: list[int], seed: int, steps: int) -> tuple[list[int], list[float]]:
    """The tokens made, and their log-probabilities. They follow from the request's own seed."""
    tokens: list[int] = []
    logprobs = []
    cache = None
    for position in range(steps):
        output = model(torch.tensor([tokens[-1:] or prompt]), past_key_values=cache)
        cache = output.past_key_values
        token, logprob = sl.sample(
            output.logits[0, -1],
            seed=seed,
            key=position,
            prompt=prompt,
            history=tokens,
            repetition_penalty=1.2,
            temperature=0.8,
            top_p=0.95,
            raw_logprob=True,
        )
        tokens.append(int(token))
        logprobs.append(float(logprob))
    return tokens, logprobs


def main() -> None:
    """Prints each continuation with its log-probability."""
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForCausalLM.from_pretrained(MODEL)
    for seed, text in enumerate(["The weather tomorrow will be", "She opened the door and"]):
        tokens, logprobs = decode(model, tokenizer.encode(text), seed, steps=20)
        print(f"{sum(logprobs):7.1f}  {text + tokenizer.decode(tokens)!r}")


if __name__ == "__main__":
    main()

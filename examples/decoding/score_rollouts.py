"""Scores a policy's rollouts against a reference model, as a trainer does. Needs torch and transformers."""

import sortilege as sl
import torch
from decode import MODEL, decode
from transformers import AutoModelForCausalLM, AutoTokenizer

# It has the policy's vocabulary.
REFERENCE = "openai-community/gpt2"


@torch.no_grad()
def main() -> None:
    """Prints, for each rollout, its log-probability under both models and their mean divergence."""
    prompt = AutoTokenizer.from_pretrained(MODEL).encode("The weather tomorrow will be")
    models = [AutoModelForCausalLM.from_pretrained(name) for name in (MODEL, REFERENCE)]
    tokens = torch.tensor([prompt + decode(models[0], prompt, seed, steps=20)[0] for seed in range(4)])
    made = tokens[:, len(prompt) :]
    # Both have the shape (rollouts, steps, vocabulary).
    policy, reference = (model(tokens).logits[:, len(prompt) - 1 : -1] for model in models)
    print("  policy  reference  KL a token")
    for own, other, gaps in zip(
        sl.score(policy, made), sl.score(reference, made), sl.divergence(policy, reference), strict=True
    ):
        print(f"{own.sum():8.1f}  {other.sum():9.1f}  {gaps.mean():10.3f}")


if __name__ == "__main__":
    main()

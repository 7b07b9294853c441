"""Samples with transformers in bfloat16, and prints rows that hold tokens and settings but no logprobs.

Usage: sampled.py MODEL SEQUENCES TOKENS
"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LogitsProcessor, LogitsProcessorList

SAMPLING = {"temperature": 1.0, "top_k": 20, "top_p": 0.95}
PRESENCE_PENALTY = 1.5
TOPICS = ["a lighthouse", "bread", "the moon", "chess", "a flood", "bees", "an old train", "prime numbers"]
FORMS = ["Write a story about {}.", "Explain {} to a child.", "Write a letter about {}.", "List facts about {}."]


class PresencePenalty(LogitsProcessor):
    """Lowers each token that was already generated, as vLLM does."""

    def __init__(self, prompt_length: int) -> None:
        self.prompt_length = prompt_length

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        seen = torch.zeros_like(scores).scatter_(1, input_ids[:, self.prompt_length :], 1.0)
        return scores - PRESENCE_PENALTY * seen


def main(name: str, sequences: int, tokens: int) -> None:
    tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    questions = [form.format(topic) for form in FORMS for topic in TOPICS][:sequences]
    chats = [[{"role": "user", "content": question}] for question in questions]
    batch = tokenizer.apply_chat_template(
        chats, add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
    )
    length = batch["input_ids"].shape[1]
    torch.manual_seed(0)
    penalty = LogitsProcessorList([PresencePenalty(length)])
    output = model.generate(**batch, do_sample=True, max_new_tokens=tokens, logits_processor=penalty, **SAMPLING)
    for number, row in enumerate(output):
        generated = row[length:].tolist()
        if tokenizer.eos_token_id in generated:
            generated = generated[: generated.index(tokenizer.eos_token_id) + 1]
        line = {
            "id": f"q{number}",
            "prompt_token_ids": row[:length][batch["attention_mask"][number].bool()].tolist(),
            "token_ids": generated,
            "sampling": {**SAMPLING, "presence_penalty": PRESENCE_PENALTY},
        }
        print(json.dumps(line))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))

"""An ordinary evaluation, which knows nothing of ledger: it scores reference answers, then generates its own."""

import argparse
import json
import pathlib

import torch
import wording
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

parser = argparse.ArgumentParser()
parser.add_argument("--dtype", default="float32")
parser.add_argument("--template", type=pathlib.Path)
parser.add_argument("--batch-size", type=int, default=4)
parser.add_argument("--break-a-weight", action="store_true")
options = parser.parse_args()

tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=options.dtype)
if options.template:
    tokenizer.chat_template = options.template.read_text()
if options.break_a_weight:
    model.model.norm.weight.data[7] = float("nan")
wording.prepare(model)

documents = [json.loads(line) for line in pathlib.Path("tasks/quiz.jsonl").read_text().splitlines()]
results = []
for start in range(0, len(documents), options.batch_size):
    batch = documents[start : start + options.batch_size]
    chats = [[{"role": "user", "content": wording.ask(document["question"])}] for document in batch]
    prompts = tokenizer.apply_chat_template(chats, tokenize=False, add_generation_prompt=True)
    texts = [prompt + document["choices"][document["answer"]] for prompt, document in zip(prompts, batch)]
    scored = tokenizer(texts, padding=True, padding_side="right", return_tensors="pt")
    with torch.no_grad():
        logprobs = model(**scored).logits[:, :-1].float().log_softmax(-1)
    sums = (logprobs.gather(2, scored.input_ids[:, 1:, None])[..., 0] * scored.attention_mask[:, 1:]).sum(1)

    asked = tokenizer(prompts, padding=True, return_tensors="pt")
    answers = model.generate(**asked, max_new_tokens=8, do_sample=False)[:, asked.input_ids.shape[1] :]
    for total, answer in zip(sums.tolist(), tokenizer.batch_decode(answers, skip_special_tokens=True)):
        results.append({"logprob": total, "answer": answer})
pathlib.Path("results.json").write_text(json.dumps(results))

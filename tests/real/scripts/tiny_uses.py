"""Uses a tiny random model in the many ways that scripts do, and prints the rows that a capture should hold.

Usage: tiny_uses.py BATCH_SIZE [reversed]. The expected logprobs come from the model's layers, one unpadded sequence
at a time, where the hook does not look.
"""

import copy
import inspect
import json
import random
import sys
import threading

import numpy
import peft
import torch
import transformers

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["the cat sat", "a much longer line about the weather in spring", "two plus two is", "why"]

batch_size, order = int(sys.argv[1]), -1 if "reversed" in sys.argv else 1
transformers.set_seed(1)
tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER, padding_side="left")
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
config = transformers.LlamaConfig(vocab_size=len(tokenizer) + 3, initializer_range=0.5, pad_token_id=2, **sizes)
transformers.LlamaForCausalLM(config).save_pretrained("tiny")
model = transformers.AutoModelForCausalLM.from_pretrained("tiny")
CACHE = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
expected = []
torch.set_grad_enabled(False)


def expect(case, prompt, tokens, number=None):
    """No tokens stands for the likeliest next one."""
    prompt, tokens = [int(token) for token in prompt], [int(token) for token in tokens]
    hidden = inspect.unwrap(type(model.model).forward)(
        model.model, torch.tensor([prompt + tokens[:-1]])
    ).last_hidden_state
    logprobs = model.lm_head(hidden[0, len(prompt) - 1 :]).log_softmax(-1)
    tokens = tokens or [int(logprobs[0].argmax())]
    values = [float(row[token]) for row, token in zip(logprobs, tokens)]
    top = logprobs.topk(5).values.tolist()
    expected.append({"case": case, "prompt": prompt, "tokens": tokens, "logprobs": values, "top": top, "model": number})


def expect_scored(case, ids, number=None):
    expect(case, ids[:1], ids[1:], number)
    expect(case, ids, [], number)


def batches(case, side="left"):
    texts = [f"{case}: {text}" for text in TEXTS[::order]]
    for start in range(0, len(texts), batch_size):
        batch = tokenizer(texts[start : start + batch_size], padding=True, padding_side=side, return_tensors="pt")
        yield batch, [ids[mask.bool()].tolist() for ids, mask in zip(batch.input_ids, batch.attention_mask)]


def one(case):
    return tokenizer(f"{case}: {TEXTS[0]}", return_tensors="pt").input_ids


def generate(case, **options):
    ids = one(case)
    for row in model.generate(ids, max_new_tokens=5, **options):
        expect(case, ids[0], row[ids.shape[1] :])


class OddToken(transformers.StoppingCriteria):
    def __call__(self, input_ids, scores, **_):
        return input_ids[:, -1] % 3 == 0


for batch, prompts in batches("greedy"):
    output = model.generate(**batch, max_new_tokens=6, stopping_criteria=[OddToken()])
    for prompt, row in zip(prompts, output[:, batch.input_ids.shape[1] :].tolist()):
        expect("greedy", prompt, row[: next((at + 1 for at, token in enumerate(row) if token % 3 == 0), None)])

for batch, prompts in batches("beams"):
    output = model.generate(
        **batch, max_new_tokens=4, num_beams=3, num_return_sequences=2, return_dict_in_generate=True
    )
    for index, row in enumerate(output.sequences[:, batch.input_ids.shape[1] :]):
        expect("beams", prompts[index // 2], row)

generate("sampled", do_sample=True, temperature=0.7, top_k=20, repetition_penalty=1.3, num_return_sequences=3)
generate("assisted", assistant_model=copy.deepcopy(model))
generate("lookup", prompt_lookup_num_tokens=2)
thread = threading.Thread(target=torch.no_grad()(generate), args=("thread",))
thread.start()
thread.join()

for side in ("left", "right"):
    for batch, prompts in batches(f"padded {side}", side):
        model(**batch)
        for ids in prompts:
            expect_scored(f"padded {side}", ids)

for batch, prompts in batches("no mask", "right"):
    model(batch.input_ids, labels=batch.input_ids, return_dict=False)
    for ids in prompts:
        expect_scored("no mask", ids)

for batch, prompts in batches("last logits"):
    model(**batch, logits_to_keep=1)
    for ids in prompts:
        expect("last logits", ids, [])

for case, use_cache in (("own loop", True), ("own loop, no cache", False)):
    prompt = ids = fed = one(case)
    cache = {}
    for _ in range(4):
        output = model(fed, use_cache=use_cache, **cache)
        last = output.logits[0, -1]
        ids = torch.cat([ids, torch.multinomial(last.softmax(-1), 1)[None]], 1)
        cache, fed = ({CACHE: output[CACHE]}, ids[:, -1:]) if use_cache else ({}, ids)
    expect(case, prompt[0, :1], prompt[0, 1:])
    expect(case, prompt[0], [*ids[0, prompt.shape[1] : -1], last.argmax()])

prompt = one("shared prefix")
cache = model(prompt, use_cache=True)[CACHE]
expect_scored("shared prefix", prompt[0])
for ending in (" on the mat", " by the door"):
    ids = tokenizer.encode(ending)
    model(torch.tensor([ids]), **{CACHE: copy.deepcopy(cache)})
    expect("shared prefix", [*prompt[0], ids[0]], ids[1:])
    expect("shared prefix", [*prompt[0], *ids], [])

torch.compile(model, backend="eager", fullgraph=True)(one("compiled"), use_cache=False)
expect_scored("compiled", one("compiled")[0])

with torch.enable_grad():
    model.train()(one("training"), labels=one("training")).loss.backward()
model.eval()

lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"], init_lora_weights=False)
peft.get_peft_model(copy.deepcopy(model), lora).save_pretrained("adapter")
tuned = peft.PeftModel.from_pretrained(model, "adapter")
ids = one("adapter")
tuned(ids)
expect_scored("adapter", ids[0], 2)
expect("adapter", ids[0], tuned.generate(input_ids=ids, max_new_tokens=3)[0, ids.shape[1] :], 2)
with tuned.disable_adapter():
    tuned(ids)
    expect_scored("adapter", ids[0])
tuned.merge_and_unload()(one("merged"))
expect_scored("merged", one("merged")[0], 2)

print(json.dumps({"rows": expected, "draws": [random.random(), numpy.random.rand(), torch.rand(1).item()]}))

"""Uses llama-cpp-python as scripts do, and prints what it was told."""

import json
import sys

from llama_cpp import Llama

llama = Llama(sys.argv[1], n_ctx=128, n_threads=1, n_threads_batch=1, logits_all=True, verbose=False)
scored = llama("The capital of France is", max_tokens=4, temperature=0, logprobs=2, echo=True)["choices"][0]
# The reply's own logprobs are off by one where a model has no first token, so these come from the logits.
values = [float(Llama.logits_to_logprobs(llama.scores[at])[llama.input_ids[at + 1]]) for at in range(7)]
chat = llama.create_chat_completion([{"role": "user", "content": "Name a colour."}], max_tokens=6, seed=3)
pieces = [piece["choices"][0]["text"] for piece in llama("One, two,", max_tokens=5, temperature=0, stream=True)]
llama.reset()
llama.eval(llama.tokenize(b"a cat sat"))
own = Llama.logits_to_logprobs(llama.scores[llama.n_tokens - 1])
texts = [
    scored["text"].removeprefix("The capital of France is"),
    chat["choices"][0]["message"]["content"],
    "".join(pieces),
]
print(json.dumps({"texts": texts, "logprobs": values, "next": float(own.max())}))

"""Stands in for `vllm.v1.engine.llm_engine`. Tokens are bytes, and the last request finishes first."""

import os
from types import SimpleNamespace as Record


def positions(tokens, count):
    if count is None:
        return None
    value = float(os.environ.get("LOGPROB", "-1.5"))
    return [{token: Record(logprob=value), **{n: Record(logprob=-1.0 - n) for n in range(count)}} for token in tokens]


class LLMEngine:
    def __init__(self, model, dtype):
        self.waiting = []
        self.vllm_config = Record(
            model_config=Record(model=model, dtype="bfloat16" if dtype == "auto" else dtype, max_logprobs=3),
            cache_config=Record(cache_dtype="auto", enable_prefix_caching=True),
        )

    def add_request(self, request_id, prompt, params, arrival_time=None, lora_request=None):
        self.waiting.append((request_id, prompt, params))

    def step(self):
        request_id, prompt, params = self.waiting.pop()
        if prompt == "crash":
            os.kill(os.getpid(), 9)
        ids = list((os.environ.get("BOS", "") + prompt).encode())
        outputs = [
            Record(
                index=index,
                text="ok",
                token_ids=(ids[-1], 100 + index),
                logprobs=positions((ids[-1], 100 + index), params.logprobs),
                cumulative_logprob=None if params.logprobs is None else -3.0,
                finish_reason="length",
            )
            for index in range(params.n)
        ]
        scored = params.prompt_logprobs and [None, *positions(ids[1:], params.prompt_logprobs)]
        return [
            Record(
                request_id=request_id,
                prompt=prompt,
                prompt_token_ids=ids,
                prompt_logprobs=scored,
                outputs=outputs,
                finished=True,
            )
        ]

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
        self.waiting, self.alone = [], []
        self.vllm_config = Record(
            model_config=Record(model=model, dtype="bfloat16" if dtype == "auto" else dtype, max_logprobs=3),
            cache_config=Record(cache_dtype="auto", enable_prefix_caching=True),
        )

    def add_request(self, request_id, prompt, params, arrival_time=None, lora_request=None):
        self.waiting.append((request_id, prompt, params))

    def step_alone(self):
        """As the real `step` does unless it is asked for final outputs only: each sample comes as it ends."""
        if not self.alone:
            self.whole = self.step_whole()[0]
            self.alone = self.whole.outputs
        return [Record(**{**vars(self.whole), "outputs": [self.alone.pop()], "finished": not self.alone})]

    def step(self):
        return self.step_alone() if "ALONE" in os.environ else self.step_whole()

    def step_whole(self):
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
        start = 1 + (params.prompt_logprob_start or 0)
        scored = params.prompt_logprobs and [None] * start + positions(ids[start:], params.prompt_logprobs)
        targets = params.prompt_logprob_token_ids
        return [
            Record(
                request_id=request_id,
                prompt=prompt,
                prompt_token_ids=ids,
                prompt_logprobs=scored,
                prompt_token_id_logprobs=targets and [[-0.5 * token for token in row] for row in targets],
                outputs=outputs,
                finished=True,
            )
        ]

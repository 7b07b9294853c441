"""Stands in for `vllm.entrypoints.llm`."""

from dataclasses import dataclass

from vllm.v1.engine.llm_engine import LLMEngine


@dataclass
class SamplingParams:
    n: int = 1
    temperature: float = 1.0
    top_k: int = -1
    seed: object = None
    logprobs: object = None
    prompt_logprobs: object = None
    prompt_logprob_token_ids: object = None
    prompt_logprob_start: object = None
    thinking_token_budget: object = None
    detokenize: bool = True


class LLM:
    def __init__(self, model, dtype="auto", **_):
        self.llm_engine = LLMEngine(model, dtype)

    def generate(self, prompts, params, lora_request=None):
        for index, prompt in enumerate(prompts):
            self.llm_engine.add_request(str(index), prompt, params, lora_request=lora_request)
        return [self.llm_engine.step()[0] for _ in prompts][::-1]

    chat = generate

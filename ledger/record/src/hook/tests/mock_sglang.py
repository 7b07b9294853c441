"""Stands in for `sglang.srt.entrypoints.engine`, with the shapes of SGLang 1.0. Tokens are bytes."""

import asyncio
from types import SimpleNamespace as Record


class TokenizerManager:
    def __init__(self, model_path):
        self.model_path = model_path
        self.server_args = Record(kv_cache_dtype="auto", attention_backend="fa3", tp_size=1)
        self.model_config = Record(dtype="bfloat16", quantization=None)

    async def generate_request(self, obj, request=None):
        texts = [obj.text] if isinstance(obj.text, str) else obj.text
        outputs = [
            self.answer(obj, text, sample) for text in texts for sample in range(obj.sampling_params.get("n", 1))
        ]
        yield outputs[0] if isinstance(obj.text, str) and len(outputs) == 1 else outputs

    def answer(self, obj, text, sample):
        prompt, tokens = list(text.encode()), [ord(text[-1]), 100 + sample]
        info = {"finish_reason": {"type": "length", "length": 2}, "completion_tokens": 2}
        if obj.return_logprob:
            scored = prompt[-1:] if obj.logprob_start_len is None else prompt[obj.logprob_start_len :]
            info["input_token_logprobs"] = [(-2.5 if at else None, token, None) for at, token in enumerate(scored)]
            info["output_token_logprobs"] = [(-1.5, token, None) for token in tokens]
            if obj.top_logprobs_num:
                info["output_top_logprobs"] = [[(-1.0 - n, n, None) for n in range(obj.top_logprobs_num)]] * 2
        output = {"text": "ok", "output_ids": tokens, "meta_info": info}
        return {**output, "prompt_token_ids": prompt} if obj.return_prompt_token_ids else output


class Engine:
    def __init__(self, model_path, **_):
        self.tokenizer_manager = TokenizerManager(model_path)
        self.loop = asyncio.new_event_loop()

    def generate(self, prompt, sampling_params, return_logprob=False, logprob_start_len=None, top_logprobs_num=None):
        request = Record(
            text=prompt,
            sampling_params=sampling_params,
            return_logprob=return_logprob,
            logprob_start_len=logprob_start_len,
            top_logprobs_num=top_logprobs_num,
            return_prompt_token_ids=False,
        )
        answers = self.tokenizer_manager.generate_request(request, None)
        answer = self.loop.run_until_complete(answers.__anext__())
        self.loop.run_until_complete(answers.aclose())
        return answer

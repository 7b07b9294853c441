"""An offline vLLM script that knows nothing of ledger, and asks for logprobs only in its last request."""

import json

from vllm import LLM, SamplingParams
from vllm.sampling_params import BeamSearchParams

if __name__ == "__main__":
    llm = LLM("HuggingFaceTB/SmolLM2-135M-Instruct", dtype="float32", enforce_eager=True, max_model_len=512)
    sampled = SamplingParams(temperature=0.8, top_p=0.9, seed=3, n=2, max_tokens=12)
    outputs = llm.generate(
        ["The capital of France is", "One, two, three,"], SamplingParams(temperature=0, max_tokens=12)
    )
    outputs += llm.chat([{"role": "user", "content": "Name a colour."}], sampled)
    outputs += llm.generate(
        "Water boils at", SamplingParams(temperature=0, max_tokens=2, logprobs=2, prompt_logprobs=2)
    )
    rows = [
        {"prompt": output.prompt_token_ids, "tokens": list(one.token_ids), "sum": one.cumulative_logprob}
        for output in outputs
        for one in output.outputs
    ]
    beams = llm.beam_search([{"prompt": "My favourite animal is"}], BeamSearchParams(beam_width=2, max_tokens=3))
    with open("outputs.json", "w") as file:
        json.dump({"rows": rows, "beams": [beam.tokens for beam in beams[0].sequences]}, file)

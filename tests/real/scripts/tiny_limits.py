"""Uses tiny random models in ways that the hook cannot follow, or must treat apart."""

import torch
import transformers

torch.set_grad_enabled(False)
ids = torch.tensor([[5, 6, 7]])
model = transformers.GPT2LMHeadModel(transformers.GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=1)).eval()
model(inputs_embeds=model.transformer.wte(ids))
model(ids, position_ids=torch.tensor([[0, 1, 0]]))
model.generate(ids, max_new_tokens=1, custom_generate=lambda model, input_ids, **_: input_ids)
torch.compile(lambda ids: model(ids, use_cache=False).logits, backend="eager")(ids)

sizes = {"vocab_size": 50, "d_model": 8, "d_ff": 8, "d_kv": 8, "num_layers": 1, "num_heads": 1}
t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(decoder_start_token_id=0, **sizes)).eval()
print(-2 * t5(input_ids=ids, labels=torch.tensor([[8, 9, -100]])).loss.item())
print(torch.are_deterministic_algorithms_enabled(), torch.initial_seed())

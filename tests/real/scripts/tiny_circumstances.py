"""Runs tiny random models in ways that their files and token ids do not describe."""

import inspect

import peft
import torch
import transformers

torch.set_grad_enabled(False)
ids = torch.tensor([[5, 6, 7]])
sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
text = transformers.LlamaConfig(vocab_size=50, **sizes)
transformers.LlamaForCausalLM(text).save_pretrained("tiny")
model = transformers.AutoModelForCausalLM.from_pretrained("tiny", rms_norm_eps=0.5)
name = "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"

cache = transformers.DynamicCache()
model(ids, **{name: cache})
settings = {"max_new_tokens": 2, "exponential_decay_length_penalty": (1, 1.5), "max_time": 1000.0}
model.generate(ids[:, :1], attention_mask=torch.ones(1, 4), **{name: cache}, **settings)
peft.get_peft_model(model, peft.LoraConfig(target_modules=["q_proj"])).eval()(ids)

vision = transformers.CLIPVisionConfig(image_size=4, patch_size=4, **sizes)
seeing = transformers.LlavaForConditionalGeneration(
    transformers.LlavaConfig(vision_config=vision, text_config=text, image_token_index=5)
).eval()
seeing(ids, pixel_values=torch.ones(1, 3, 4, 4))

model.lm_head(model.model(ids).last_hidden_state)
transformers.LlamaForSequenceClassification(text).eval()(ids)

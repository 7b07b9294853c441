"""An ordinary evaluation, which knows nothing of ledger. It writes its rows and a summary, with clocks in both."""

import datetime
import json
import pathlib
import re
import time

import grading
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"

began = time.time()
tokenizer = AutoTokenizer.from_pretrained(MODEL, padding_side="left")
model = AutoModelForCausalLM.from_pretrained(MODEL, dtype="float32")
documents = [json.loads(line) for line in pathlib.Path("quiz.jsonl").read_text().splitlines()]
asked = tokenizer([f"Question: {one['question']}\nAnswer:" for one in documents], padding=True, return_tensors="pt")
answers = model.generate(**asked, max_new_tokens=10, do_sample=False)[:, asked.input_ids.shape[1] :]

rows = []
for number, (document, text) in enumerate(zip(documents, tokenizer.batch_decode(answers, skip_special_tokens=True))):
    correct = grading.is_right(re.search(grading.PATTERN, text)[1], document)
    rows.append({"id": number, "output": text, "correct": correct, "time": time.time()})

now = datetime.datetime.now(datetime.timezone.utc)
folder = pathlib.Path("out", now.strftime("%Y-%m-%d_%H-%M-%S"))
folder.mkdir(parents=True)
(folder / "predictions.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
summary = {"model": MODEL, "accuracy": grading.mean([row["correct"] for row in rows])}
(folder / "summary.json").write_text(json.dumps({**summary, "date": now.isoformat(), "runtime": time.time() - began}))

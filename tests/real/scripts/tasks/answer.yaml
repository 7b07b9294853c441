task: answer
dataset_path: json
dataset_kwargs:
  data_files:
    test: tasks/quiz.jsonl
test_split: test
output_type: generate_until
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_target: "{{choices[answer]}}"
generation_kwargs:
  until: ["."]
  max_gen_toks: 10
metric_list:
  - metric: exact_match

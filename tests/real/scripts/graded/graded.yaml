task: graded
dataset_path: json
dataset_kwargs:
  data_files:
    test: quiz.jsonl
test_split: test
output_type: generate_until
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_target: "{{choices[answer]}}"
generation_kwargs:
  until: ["."]
  max_gen_toks: 10
filter_list:
  - name: answer
    filter:
      - function: regex
        regex_pattern: "(.+)"
      - function: take_first
process_results: !function grading.process_results
metric_list:
  - metric: correct
    aggregation: !function grading.mean
    higher_is_better: true

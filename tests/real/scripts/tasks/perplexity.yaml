task: perplexity
dataset_path: json
dataset_kwargs:
  data_files:
    test: tasks/quiz.jsonl
test_split: test
output_type: loglikelihood_rolling
doc_to_text: ""
doc_to_target: "{% for _ in range(answer * 2 + 1) %}{{question}} {% endfor %}"
metric_list:
  - metric: word_perplexity

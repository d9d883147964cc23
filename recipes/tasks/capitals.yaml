# General knowledge that a tiny model has and a broken server loses. The answers are model-labelled.
task: capitals
dataset_path: json
dataset_kwargs: {data_files: {test: capitals.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "What is the capital of {{country}}? Answer in one short sentence."
doc_to_target: "{{capital}}"
generation_kwargs: {until: ["\n"], do_sample: false, temperature: 0.0}
filter_list:
  - name: city
    filter:
      - {function: regex, regex_pattern: "is ([A-Z][a-z]+)"}
      - {function: take_first}
metric_list:
  - {metric: exact_match, aggregation: mean, higher_is_better: true}
metadata: {version: 1.0}

# GSM8K by InferenceX's rules, for which its floors hold: the prompt asks for a closing "#### number",
# the last one counts, "Question:" is no stop word, and both filters must reach the floor.
# The problems were written and labelled by OpenAI's contractors.
task: gsm8k
dataset_path: openai/gsm8k
dataset_name: main
test_split: test
fewshot_split: train
num_fewshot: 5
output_type: generate_until
doc_to_text: |-
  Question: {{question}}
  Finish with the final answer on a line of its own, in the form: #### number
  Answer:
doc_to_target: answer
generation_kwargs: {until: ["</s>", "<|im_end|>"], do_sample: false, temperature: 0.0}
filter_list:
  - name: strict-match
    filter:
      - {function: regex, regex_pattern: '#### (-?[\d.,]+)', group_select: -1}
      - {function: take_first}
  - name: flexible-extract
    filter:
      - {function: regex, regex_pattern: '(-?\$?\d[\d.,]*)', group_select: -1}
      - {function: take_first}
metric_list:
  - metric: exact_match
    aggregation: mean
    higher_is_better: true
    # The worked solution before the number, a dollar sign, separators and a full stop
    regexes_to_ignore: ['(?s)^.*#### ', '[$,]', '\.+$']
metadata: {version: 1.0, floor_holds: every_filter}

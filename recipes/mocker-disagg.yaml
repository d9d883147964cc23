# Disaggregated topologies behind the real Dynamo frontend, with simulated workers and no GPU.
version: 1
name: mocker-disagg
model: HuggingFaceTB/SmolLM2-135M-Instruct  # Only its tokenizer is used.
engine: mocker
router: dynamo
placement: separate
workloads:
  short: {type: fixed, isl: 256, osl: 32, requests_per_user: 4, warmup_per_user: 1}
  agent: {type: replay, trace: traces/demo}
topologies:
  - {shape: 1p1d, tp: 4, concurrency: 1..512}
  - {shape: 1p3d, tp: 2, concurrency: 1..512}
  - {shape: 2p5d, tp: 2, concurrency: 1..512}
eval: {tasks: [tasks/capitals.yaml], max_tokens: 16}

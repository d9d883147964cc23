# A real 135M model on a CPU: small enough for a laptop, and too small to say anything about GPUs.
version: 1
name: quickstart
model: HuggingFaceTB/SmolLM2-135M-Instruct
engine: transformers
args:
  device: cpu
  dtype: float32
  cb-num-blocks: 64
  cb-block-size: 256
  cb-max-batch-tokens: 512
env: {OMP_WAIT_POLICY: passive}  # Spinning threads would starve the client of cores.
workloads:
  short: {type: fixed, isl: 64, osl: 16, requests_per_user: 3, warmup_per_user: 1}
  agent: {type: replay, trace: traces/demo}
topologies:
  - {shape: agg, concurrency: 1..4, workloads: [short]}
  - {shape: agg, concurrency: 4, workloads: [agent]}
eval: {tasks: [tasks/capitals.yaml], max_tokens: 24, min_score: 0.5}

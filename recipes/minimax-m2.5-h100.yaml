extends: [families/minimax-m2.5.yaml]
name: minimax-m2.5-h100
model: {id: nvidia/MiniMax-M2.5-NVFP4, precision: fp4}
image: vllm/vllm-openai:v0.19.1-cu130
args:
  max-num-seqs: ${concurrency}
workloads:
  1k1k: {type: fixed, isl: 1024, osl: 1024, range_ratio: 0.8, start: together}
  8k1k: {type: fixed, isl: 8192, osl: 1024, range_ratio: 0.8, start: together}
topologies:
  - {shape: agg, tp: 8, concurrency: 4..512}

version: 1
model:
  id: MiniMaxAI/MiniMax-M2.5
  max_context: 196608
  reasoning_parser: minimax_m2_append_think
  tool_parser: minimax_m2
engine: vllm
args:
  gpu-memory-utilization: 0.90
  enable-prefix-caching: false
  trust-remote-code: true
eval: {tasks: [inferencex-gsm8k], min_score: 0.92}

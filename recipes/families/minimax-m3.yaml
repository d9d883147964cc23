version: 1
model:
  id: nvidia/MiniMax-M3-NVFP4
  precision: fp4
  reasoning_parser: minimax_m3
  tool_parser: minimax_m3
image: vllm/vllm-openai:nightly-5e35a6f4f9bbc217c599692157ca985c894373f7
engine: vllm
args:
  kv-cache-dtype: fp8
  block-size: 128
  language-model-only: true
  stream-interval: 20
  trust-remote-code: true
env: {VLLM_ENGINE_READY_TIMEOUT_S: 3600, VLLM_FLOAT32_MATMUL_PRECISION: high}
acceptance:  # Inferact/MiniMax-M3-EAGLE3-GQA by draft tokens, as InferenceX measured it
  thinking_on: {1: 1.79, 2: 2.39, 3: 2.78, 4: 3.02, 5: 3.21, 6: 3.30, 7: 3.52, 8: 3.51}
  thinking_off: {1: 1.83, 2: 2.46, 3: 2.97, 4: 3.29, 5: 3.72, 6: 3.76, 7: 3.75, 8: 3.93}
eval: {tasks: [inferencex-gsm8k], min_score: 0.90}
timeouts: {startup: 1h}

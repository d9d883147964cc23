# An example to copy.
backend: slurm
hardware: h100
gpus_per_node: 8
partition: h100
container: pyxis
models: {nvidia/MiniMax-M2.5-NVFP4: /scratch/models/MiniMax-M2.5-NVFP4}

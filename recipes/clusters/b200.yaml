# An example to copy.
backend: slurm
hardware: b200
gpus_per_node: 8
partition: b200
container: pyxis
models: {nvidia/MiniMax-M3-NVFP4: /scratch/models/MiniMax-M3-NVFP4}

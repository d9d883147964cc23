# An example to copy: one NVL72 rack, whose nodes are Arm.
backend: slurm
hardware: gb300
gpus_per_node: 4
nodes: 18
partition: gb300
container: pyxis
arch: aarch64
# From an x86 login node, name here what `srun -p gb300 make node-python` builds:
# python: /shared/infersweep/.venv-aarch64/bin/python
sbatch: {cpus-per-task: 72}
srun: {container-remap-root: true}
mounts: ["/scratch/hf_hub_cache:/hf_hub_cache"]
models: {nvidia/MiniMax-M3-NVFP4: /scratch/models/MiniMax-M3-NVFP4}

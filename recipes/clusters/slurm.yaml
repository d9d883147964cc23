# The least that a Slurm cluster needs: its default partition, and no containers.
backend: slurm
gpus_per_node: 4

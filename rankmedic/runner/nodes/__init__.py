"""The entry points of a Slurm job, a Ray task and a pod."""

#!/bin/bash
#SBATCH --job-name=evalq
#SBATCH --gpus-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=04:00:00
#SBATCH --requeue

# Submit it from a folder whose .env names the cluster. When Slurm sends SIGTERM, the shard is handed back.
exec evalq worker --gpus all --exit-when-idle

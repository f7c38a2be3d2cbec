#!/bin/bash
# A job array without `bsha run`. Any scheduler's array index serves --part in the same way.
#   job=$(sbatch --parsable configs/permute.sbatch)
#   sbatch --dependency=afterok:$job --wrap 'bsha merge permutations.part*.h5 -o permutations.h5'
#SBATCH --job-name=bsha-permute
#SBATCH --array=1-10
#SBATCH --cpus-per-task=2
#SBATCH --mem=8G
#SBATCH --time=1:00:00
#SBATCH --requeue
set -euo pipefail

# bsha takes its threads and memory from the grant. A requeued job goes on from its last checkpoint.
bsha permute projected.h5 --permutations 10000 \
  --part "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" -o "permutations.part$SLURM_ARRAY_TASK_ID.h5"

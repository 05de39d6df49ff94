#!/bin/sh
# Submits a build as an array of parts, and a join that starts when all have succeeded.
# usage: sh slurm.sh PARTS RECIPE -o DIR [FLAGS...]
# DIR must be on a disk that all nodes share. Set SBATCH_PARTITION and the like as usual.
#SBATCH --job-name=ingot --cpus-per-task=16 --mem=8G --time=1:00:00
set -eu
parts=$1
shift
case ${INGOT_ROLE:-submit} in
part) exec ingot build --part "$SLURM_ARRAY_TASK_ID/$parts" "$@" ;;
join) exec ingot build --join "$@" ;;
esac
array=$(INGOT_ROLE=part sbatch --parsable --array="1-$parts" "$0" "$parts" "$@")
# If the recipe has stages that run the model, ask for a GPU here: --gpus=1.
INGOT_ROLE=join sbatch --dependency="afterok:${array%%;*}" "$0" "$parts" "$@"

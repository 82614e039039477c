#!/bin/bash
# Don't run this twice.
set -e
export OMP_NUM_THREADS=4 MASTER_PORT=29511
NODES=4
SCALE="--nnodes $NODES \
  --nproc_per_node=8"
touch started
DB_PASSWORD=pl4nted-s3cret nohup python3 -m torch.distributed.launch $SCALE --node_rank "$1" \
    --master_addr 192.0.2.11 src/pretrain.py --name '训练 one' --lr 1e-3 --hub-token pl4nted-s3cret > log 2>&1 &

sudo docker run -itd --rm --gpus '"device=0,1"' --shm-size=8g --privileged -v /srv/data:/data:ro \
  -e SEED=007 --name probe registry.example.com/torch:2.7 torchrun --standalone --nproc 2 /app/probe.py

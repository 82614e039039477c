x-node: &node
  image: registry.example.com/torch:2.7
  working_dir: /workspace
  shm_size: 2GB
  volumes: ["./payloads:/workspace"]
  environment: [NCCL_SOCKET_IFNAME=eth0, "PRICE=$$5", HF_TOKEN=pl4nted-s3cret]
services:
  # Hauptknoten: Größe 2
  allreduce:
    <<: *node
    command: torchrun --nnodes 2 --node_rank 0 --master_addr allreduce allreduce.py --rounds ${ROUNDS:-2}
    ports: ["29500:29500"]
  second:
    <<: *node
    command: ["sh", "-c", "torchrun --nnodes=2 --node_rank=1 --master_addr allreduce allreduce.py --rounds 2"]

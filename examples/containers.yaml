# Four hosts with eight GPUs and one container each. Append to Pulumi.<stack>.yaml; see docs/targets/containers.md.
config:
  trainup:target:
    kind: hosts
    runtime: docker
    defaults: {user: ubuntu}
    hosts:
      gpu1: {address: 192.0.2.11}
      gpu2: {address: 192.0.2.12}
      gpu3: {address: 192.0.2.13}
      gpu4: {address: 192.0.2.14}
    # docker: {addressPool: 10.200.0.0/16}
  trainup:mirrors:
    docker.io: registry.example.com:2443
  trainup:volumes:
    data:
      mount: /data
      # Without this, the job fetches MNIST onto the share by itself.
      # files: {mnist: ./data/mnist}
  trainup:jobs:
    allreduce:
      script: payloads/allreduce.py
      image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
      nodes: 4
      resources: {gpu: 8}
      env: {NCCL_DEBUG: INFO}
      wait: finished
    mnist:
      script: payloads/classifier.py
      args: --data ${volumes.data}/mnist --epochs 10
      image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
      nodes: 4
      resources: {gpu: 8, shm: 16Gi}
      # Only if the hardware makes trouble: both cost bandwidth.
      # env: {NCCL_IB_DISABLE: "1", NCCL_P2P_DISABLE: "1"}
      restarts: 3
      after: [allreduce]

# Three hosts with four GPUs each, joined in a Docker swarm. Append to Pulumi.<stack>.yaml; see docs/targets/swarm.md.
config:
  trainup:target:
    kind: swarm
    defaults: {user: ubuntu}
    hosts:
      gpu1: {address: 192.0.2.11}
      gpu2: {address: 192.0.2.12}
      gpu3: {address: 192.0.2.13, labels: {rack: b}}
    # managers: 3
    # network: {subnet: 10.201.0.0/16, mtu: 1400, encrypted: true}
  trainup:mirrors:
    docker.io: registry.example.com:2443
  trainup:images:              # built by this machine's Docker; see docs/guides/images.md
    deepspeed:
      base: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-devel
      pip: [deepspeed]
      ssh: true                # sshd and pdsh, with no keys
      mirrors:
        pipIndex: https://pypi.example.com/simple
        # apt: https://apt.example.com/ubuntu
      registry: registry.example.com:2443/team   # without it, the hosts get the image over SSH
  trainup:volumes:
    data:
      mount: /data
      # Without this, the job fetches MNIST onto the share by itself.
      # files: {mnist: ./data/mnist}
  trainup:jobs:
    mnist:
      script: payloads/classifier.py
      args: --data ${volumes.data}/mnist --epochs 10
      image: pytorch/pytorch:2.7.1-cuda12.8-cudnn9-runtime
      nodes: 3
      resources: {gpu: 2, shm: 16Gi}
      restarts: 3
    zero:
      script: payloads/deepspeed_fit.py
      launcher: deepspeed
      image: deepspeed
      nodes: 3
      resources: {gpu: 1}
      wait: finished
    desk:                      # trainup shell desk
      hold: true
      image: deepspeed
      nodes: 3
      resources: {gpu: 1}

# Plain Debian or Ubuntu machines with no Docker. Append to Pulumi.<stack>.yaml; see docs/targets/cpu-hosts.md.
config:
  trainup:target:
    kind: hosts
    runtime: process
    defaults: {user: ubuntu}
    hosts:
      node1: {address: 192.0.2.11}
      node2: {address: 192.0.2.12}
      node3: {address: 192.0.2.13}
    # packages: {pipIndex: "https://pypi.example.com/simple"}
  trainup:volumes:
    # A Samba share on node1, mounted on the others.
    data:
      mount: /data
      # Without this, the job fetches MNIST onto the share by itself.
      # files: {mnist: ./data/mnist}
  trainup:jobs:
    resnet:
      script: payloads/classifier.py
      args: --model resnet101 --data ${volumes.data}/mnist --epochs 3 --device cpu
      requirements: payloads/requirements.txt
      nodes: 3
      procsPerNode: 1
      resources: {gpu: 0}
      restarts: 3

# The Training Operator, fetched through a GitHub proxy. Append to Pulumi.<stack>.yaml; see docs/targets/operator.md.
config:
  trainup:target:
    kind: kubernetes
    namespace: training
    operator: {version: v1.8.0}
    manifests:
      proxy: https://proxy.example.com/
  trainup:volumes:
    # From the default storage class, which must offer ReadWriteMany. With none, add nfs, smb or hostPath.
    data: {mount: /data, size: 256Gi}
    # Or a claim that the namespace has already:
    # data: {mount: /data, existingClaim: shared}
  trainup:overrides:
    allreduce:
      # One master and three workers.
      nodes: 4
      resources: {cpu: 1, memory: 2Gi}
    digits:
      # PyTorch's image has no scikit-learn, so this trains on MNIST, which it fetches unless the volume has it.
      # To copy yours there, give the volume `files: {mnist: ./data/mnist}`.
      args: --data ${volumes.data}/mnist --epochs 1

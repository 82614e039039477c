# Kubeflow Trainer and Volcano, with images from a private mirror. Append to Pulumi.<stack>.yaml; see docs/targets/trainer.md.
config:
  trainup:target:
    kind: kubernetes
    namespace: training
    volcano: {version: v1.13.1}
    trainer:
      version: v2.1.0
      runtimes:
        torch-distributed:
          gang:
            queue: default
            # Keeps a job under one switch. The cluster needs HyperNodes for that.
            # networkTopology: {mode: hard, highestTierAllowed: 1}
  trainup:mirrors:
    docker.io: registry.example.com:2443
    ghcr.io: registry.example.com:2443
    registry.k8s.io: registry.example.com:2443
  trainup:volumes:
    # From the default storage class, which must offer ReadWriteMany. With none, add nfs, smb or hostPath.
    data: {mount: /data, size: 256Gi}
  trainup:overrides:
    digits:
      # PyTorch's image has no scikit-learn, so this trains on MNIST, which it fetches unless the volume has it.
      # To copy yours there, give the volume `files: {mnist: ./data/mnist}`.
      args: --data ${volumes.data}/mnist --epochs 1

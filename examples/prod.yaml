# The full run of a release that has passed in staging. Append to Pulumi.prod.yaml; see docs/guides/promotion.md.
config:
  trainup:target:
    kind: kubernetes
    namespace: training
  trainup:volumes:
    data: {mount: /data, size: 256Gi}
  trainup:promoteFrom:
    stack: staging
    gates:
      digits: {accuracy: 0.97}
  trainup:overrides:
    allreduce: {procsPerNode: auto, resources: {gpu: 8}}
    digits:
      args: --data ${volumes.data}/mnist --epochs 90
      nodes: 4
      procsPerNode: auto
      resources: {gpu: 8, shm: 16Gi}
      restarts: 3
      wait: started

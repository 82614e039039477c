# A short trial on two of the rack's hosts. Append to Pulumi.staging.yaml; see docs/guides/promotion.md.
config:
  trainup:target:
    kind: hosts
    runtime: docker
    defaults: {user: ubuntu}
    hosts:
      gpu1: {address: 192.0.2.11}
      gpu2: {address: 192.0.2.12}
  trainup:volumes:
    data: {kind: nfs, server: 192.0.2.5, path: /export/data, mount: /data}
  trainup:overrides:
    allreduce: {nodes: 2, resources: {gpu: 1}}
    digits:
      args: --data ${volumes.data}/mnist --epochs 1
      resources: {gpu: 1}

apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata:
  annotations:
    kubectl.kubernetes.io/last-applied-configuration: |
      {"kind":"ClusterTrainingRuntime"}
  creationTimestamp: "2026-03-02T08:00:00Z"
  finalizers:
  - trainer.kubeflow.org/resource-in-use
  generation: 3
  labels:
    trainer.kubeflow.org/framework: torch
  name: torch-gang
  resourceVersion: "88113"
  uid: 5b1f0c1e-0000-4000-8000-000000000001
spec:
  mlPolicy:
    numNodes: 1
    torch:
      numProcPerNode: auto
  podGroupPolicy:
    volcano:
      networkTopology:
        highestTierAllowed: 1
        mode: hard
  template:
    metadata:
      annotations:
        scheduling.volcano.sh/queue-name: research
    spec:
      replicatedJobs:
      - groupName: default
        name: node
        replicas: 1
        template:
          metadata:
            labels:
              trainer.kubeflow.org/trainjob-ancestor-step: trainer
          spec:
            template:
              spec:
                containers:
                - image: registry.example.com/torch:2.7
                  name: node
                schedulerName: volcano

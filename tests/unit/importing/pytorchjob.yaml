# 共享存储
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: corpus, namespace: research}
spec:
  accessModes: [ReadWriteMany]
  storageClassName: nfs
  resources: {requests: {storage: 256Gi}}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata: {name: tagger, namespace: research}
spec:
  runPolicy: {backoffLimit: 2, ttlSecondsAfterFinished: 60}
  pytorchReplicaSpecs:
    Master: &role
      replicas: 1
      template:
        spec:
          priorityClassName: batch
          nodeSelector: {pool: training}
          containers:
            - name: pytorch
              image: registry.example.com/tagger:1.10
              command: [python, /data/tagger.py]
              args: [--lr, 1e-3, --mode, 0755, --out, $(RESULTS)/a b]
              env:
                - {name: RESULTS, value: /data/results}
                - {name: VERSION, value: "1.10"}
                - {name: WANDB_API_KEY, value: pl4nted-s3cret}
                - {name: HF_TOKEN, valueFrom: {secretKeyRef: {name: hub, key: token}}}
              resources: {limits: {cpu: 1, memory: 2Gi}}
              volumeMounts:
                - {name: data, mountPath: /data}
                - {name: shm, mountPath: /dev/shm}
          volumes:
            - {name: data, persistentVolumeClaim: {claimName: corpus}}
            - {name: shm, emptyDir: {medium: Memory, sizeLimit: 1Gi}}
    Worker: {<<: *role, replicas: 3}  # Рабочие узлы

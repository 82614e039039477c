title: Images, Docker and Kubernetes
failures:
  image-deleted-upstream:
    signs:
      - [k8s-staging-images/jobset, "not found|ErrImagePull|[Bb]ack-?[Oo]ff|Failed to pull"]
    cause: JobSet's manifest names a staging image that has been deleted.
    remedy: Use registry.k8s.io/jobset/jobset with the same version. trainup does this for the JobSet that it installs.
    source: JobSet v0.10.1, its release manifest
  hidden-init-image:
    signs:
      - ["alpine:3.10", "ErrImagePull|[Bb]ack-?[Oo]ff|Failed to pull"]
    cause: Training Operator adds an init container whose image no manifest names, so it was not mirrored.
    remedy: Mirror alpine:3.10, and start the operator with --pytorch-init-container-image.
    source: Kubernetes 1.34, kubelet, about Training Operator v1.8.0's default image
  registry-not-trusted:
    signs:
      - [server gave HTTP response to HTTPS client]
      - [certificate signed by unknown authority, "^(?!.*webhook)"]
    cause: The server speaks plain HTTP, or its certificate comes from an authority that this machine does not know.
    remedy: Install the authority's certificate on every node, or list the registry as insecure there.
    source: Docker Engine, dockerd
  pull-limit-reached:
    signs:
      - ["toomanyrequests: "]
    cause: The registry limits how often one address or account may pull, and all hosts behind one router count as one.
    remedy: Log in to the registry, or pull through a mirror of your own under trainup:mirrors.
    source: https://github.com/docker/hub-feedback/issues/2464
  image-missing:
    signs:
      - [pull access denied for]
      - [manifest unknown]
      - [Failed to pull image]
    cause: The image is not in the registry under this name, or the registry is out of reach or wants a login.
    remedy: Check the name and tag, that the mirror holds it, and the registry's credentials.
    source: Docker Engine, dockerd; Kubernetes 1.34, kubelet
  image-not-pulled:
    level: symptom
    signs:
      - ["No such image: "]
      - [ImagePullBackOff]
      - [ErrImagePull]
    cause: This node could not get the image. If only a swarm's workers say so, the registry's login was not passed on to them.
    remedy: Pull the image by hand on that node to see why. On a swarm, deploy with --with-registry-auth.
    source: Docker Engine, dockerd; Kubernetes 1.34, kubelet
  wrong-architecture:
    signs:
      - [no matching manifest for]
      - [exec format error]
    cause: The image was built for another kind of processor.
    remedy: Build or mirror it for the nodes' platform, as with --platform linux/amd64.
    source: Docker Engine, dockerd
  docker-lacks-gpu-support:
    signs:
      - [could not select device driver]
      - [unknown or invalid runtime name, nvidia]
    cause: Docker has no NVIDIA runtime on this host.
    remedy: Install nvidia-container-toolkit, not the older nvidia-docker2, and restart Docker while the host is idle.
    source: Docker Engine, dockerd
  swarm-cannot-place:
    signs:
      - [no suitable node (]
    cause: No node of the swarm has what the service reserves, or fits its constraints.
    remedy: Check that the nodes are ready and advertise their GPUs under the name that the service asks for, and that no other service holds them.
    source: SwarmKit, manager/scheduler/scheduler.go
  subnet-collides:
    signs:
      - [overlaps with other one on this address space]
    cause: Another Docker network has this subnet already.
    remedy: Choose another subnet, or remove the old network.
    source: Docker Engine, dockerd
  webhook-not-ready:
    signs:
      - [failed calling webhook]
    cause: An operator's webhook did not answer. It needs some seconds more after its Deployment is ready.
    remedy: Try again. If it lasts, read the operator's log, and check that the API server can reach its pod.
    source: Kubernetes 1.34, kube-apiserver
  gang-cannot-start:
    signs:
      - [pod group is not ready]
    cause: Volcano cannot place all of the job's pods at once, and does not say why.
    remedy: Check that the queue is open and has room, that the nodes have room for all pods together, and any network topology. Then read the PodGroup's events.
    source: https://github.com/volcano-sh/volcano/issues/1094
  pod-does-not-fit:
    signs:
      - [nodes are available, "Insufficient "]
    cause: No node has as much free as the pod requests. Where only limits are set, they count as requests.
    remedy: Lower the job's resources or set smaller requests. For GPUs, check that the device plugin runs.
    source: Kubernetes 1.34, kube-scheduler
  pod-not-allowed:
    signs:
      - [nodes are available, "^(?!.*Insufficient ).*(untolerated taint|didn't match Pod's node affinity)"]
    cause: Every node is ruled out by a taint or by the pod's node selector.
    remedy: Add the toleration, or correct the selector.
    source: Kubernetes 1.34, kube-scheduler
  claim-not-bound:
    signs:
      - [unbound immediate PersistentVolumeClaims]
    cause: The pod's claim has no volume. The cluster has no default storage class, or none with that access mode.
    remedy: Name a storage class that offers ReadWriteMany, or use a static NFS or SMB volume.
    source: Kubernetes 1.34, kube-scheduler
  pod-evicted:
    signs:
      - [The node was low on resource]
    cause: The kubelet evicted the pod, because its node ran short of memory or disk.
    remedy: Request what the job really uses, and write large files to a volume.
    source: Kubernetes 1.34, kubelet
  object-pasted-from-cluster:
    signs:
      - [resourceVersion should not be set on objects to be created]
      - ["Precondition failed: UID in precondition"]
    cause: The manifest came from `kubectl get -o yaml`, and still has the fields that the cluster added.
    remedy: Remove uid, resourceVersion, finalizers, managedFields and status.
    source: Kubernetes 1.34, kube-apiserver
  quota-exceeded:
    signs:
      - ["is forbidden: exceeded quota: "]
    cause: The namespace's quota has no room for the job's pods, so they were never made.
    remedy: See `kubectl describe quota`. Lower nodes or resources, wait for other jobs, or ask for a larger quota.
    source: Kubernetes 1.34, kube-apiserver
  pod-security:
    signs:
      - ["is forbidden: violates PodSecurity"]
    cause: The namespace's security level forbids these pods, most often for running as root or for a hostPath.
    remedy: Set the securityContext that the message asks for with kubernetes.podPatch, or use a namespace of a lower level.
    source: Kubernetes 1.34, kube-apiserver
  namespace-being-deleted:
    signs:
      - [because it is being terminated, unable to create new content]
    cause: The namespace is being deleted, and its claims go with it.
    remedy: Wait until it is gone, or use another. `kubectl describe namespace` says what holds it up.
    source: Kubernetes 1.34, kube-apiserver

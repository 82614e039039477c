# For each known failure, made-up logs around its real error text.
hostname-is-loopback:
  - "[rank2]: RuntimeError: Gloo connectFullMesh failed with [pair.cc:152] timed out connecting: SO_ERROR: Connection refused, remote=[127.0.1.1]:41873"
  - "RuntimeError: [pair.cc:799] connect [127.0.0.1]:7113: Connection refused"
address-inside-docker-bridge:
  - "box2:71:90 [0] misc/socket.cc:484 NCCL WARN socketStartConnect: Connect to 172.17.0.4<40211> failed : Software caused connection abort"
file-left-out:
  - |
    data/meta.pkl was left out of the job's code, since .gitignore lists it.
    Rank 0 on node 0 (box1) exited with code 1:
    Traceback (most recent call last):
      File "train.py", line 3, in <module>
    FileNotFoundError: [Errno 2] No such file or directory: 'data/meta.pkl'
exited-early:
  - "Rank 1 on node 1 (box2) exited with code 0 while other ranks were still at work."
own-group:
  - "The command on node 1 (box2) has formed a group of its own, without the other nodes."
wrong-service-on-port:
  - "[W1225 10:00:01 TCPStore.cpp:340] retrying: Ping failed, invalid value returned from server. Expected: 812, Got: 759714643"
  - "RuntimeError: Stop_waiting response is expected"
port-in-use:
  - "torch.distributed.DistNetworkError: The server socket has failed to listen on any local network address. port: 29500, useIpv6: false, code: -98, name: EADDRINUSE"
no-such-interface:
  - "RuntimeError: [enforce fail at device.cc:84] ifa != nullptr. Unable to find address for: eth9"
  - "box1:33:33 [0] bootstrap.cc:126 NCCL WARN Bootstrap : no socket interface found"
name-does-not-resolve:
  - "ValueError: host not found: Name or service not known"
  - |
    [W socket.cpp:697] [c10d] The IPv6 network addresses of (box1, 41011) cannot be retrieved (gai error: -2 - Name or service not known).
    torch.distributed.DistNetworkError: The client socket has timed out after 60000ms while trying to connect to (box1, 41011).
rendezvous-unreachable:
  - "torch.distributed.DistNetworkError: The client socket has timed out after 900000ms while trying to connect to (192.0.2.11, 29500)."
nodes-missing:
  - "torch.distributed.DistStoreError: Timed out after 901 seconds waiting for clients. 3/4 clients joined."
firewall-between-ranks:
  - "[rank1]: RuntimeError: Gloo connectFullMesh failed with [pair.cc:152] timed out connecting: SO_ERROR: Connection timed out, remote=[192.0.2.12]:8841"
  - "RuntimeError: Socket Timeout"
packets-too-large:
  - "From 192.0.2.1 icmp_seq=1 Frag needed and DF set (mtu = 1400)"
nodes-train-alone:
  - "error: expected each of the ranks 0 to 3 once, but found [0]."
infiniband-link:
  - "box3:52:77 [1] transport/net_ib.cc:839 NCCL WARN NET/IB : Got completion with error 12, opcode 0, len 0, vendor err 129"
  - "box4:9:40 [3] p2p.cc:688 NCCL WARN NET/IB: Got completion from peer 192.0.2.13<5511> with status=IBV_WC_RETRY_EXC_ERR(12)"
  - "mlx5: box5: got completion with error:"
rdma-memory-lock:
  - "box1:7:7 [0] ibvwrap.cc:42 NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory"
peer-went-away:
  - "[rank5]: RuntimeError: [pair.cc:547] Connection closed by peer [192.0.2.14]:30117"
collective-timed-out:
  - "[rank1]:[E101 10:00:00.1 P.cpp:1] Received a dump signal due to a collective timeout from this local rank"
  - "[rank1]:[E ProcessGroupNCCL.cpp:616] [Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=912, OpType=ALLREDUCE)"
  - "RuntimeError: [unbound_buffer.cc:81] Timed out waiting 60000ms for recv operation to complete"
killed:
  - "E1225 10:02:11 api.py:882] failed (exitcode: -9) local_rank: 2 (pid: 4412) of binary: /usr/bin/python3"
  - "trainer-1 exited with code 137"
crashed:
  - "E1225 10:02:11 api.py:882] failed (exitcode: -11) local_rank: 0 (pid: 77) of binary: /usr/bin/python3"
aborted-while-exiting:
  - |
    saved the last checkpoint
    terminate called without an active exception
terminal-closed:
  - "torch.distributed.elastic.multiprocessing.api.SignalException: Process 5120 got signal: 1"
collectives-differ:
  - "  what():  [enforce fail at pair.cc:456] op.preamble.length <= op.nbytes. 4096 vs 8"
models-differ:
  - "[rank1]: RuntimeError: DDP expects same model across all ranks, but Rank 1 has 62 params, while rank 0 has inconsistent 60 params."
unused-parameters:
  - "[rank0]: RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one."
parameter-ready-twice:
  - "AssertionError: The parameter 12 has already been reduced."
  - "[rank3]: RuntimeError: Expected to mark a variable ready only once."
not-started-by-a-launcher:
  - "ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable RANK expected, but not set"
no-process-group:
  - "ValueError: Default process group has not been initialized, please make sure to call init_process_group."
local-rank-argument:
  - "finetune.py: error: unrecognized arguments: --local-rank=3"
horovod-tasks-cannot-connect:
  - "Exception: Timed out waiting for tasks to start. Please check connectivity between servers."
launcher-not-installed:
  - "RuntimeError: launcher 'pdsh' not installed."
too-few-mpi-slots:
  - "There are not enough slots available in the system to satisfy the 16"
ssh-between-nodes:
  - "box2: Host key verification failed."
gpu-out-of-memory:
  - "RuntimeError: CUDA out of memory."
  - "[rank6]: torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 3.06 GiB."
ranks-share-a-gpu:
  - "box1:20:51 [0] init.cc:943 NCCL WARN Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 3b000"
no-such-gpu:
  - "[rank9]: RuntimeError: CUDA error: invalid device ordinal"
no-gpu-visible:
  - "RuntimeError: CUDA error: no CUDA-capable device is detected"
  - "RuntimeError: No CUDA GPUs are available"
driver-too-old:
  - "docker: Error response from daemon: nvidia-container-cli: requirement error: unsatisfied condition: cuda>=12.8, please update your driver"
  - "RuntimeError: The NVIDIA driver on your system is too old (found version 11040)."
torch-without-cuda:
  - "AssertionError: Torch not compiled with CUDA enabled"
  - "AttributeError: module 'torch._C' has no attribute '_cuda_setDevice'"
gpu-not-supported:
  - "RuntimeError: CUDA error: no kernel image is available for execution on the device"
container-lost-its-gpus:
  - "Failed to initialize NVML: Unknown Error"
driver-replaced:
  - "Failed to initialize NVML: Driver/library version mismatch"
cuda-does-not-start:
  - "RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 802: system not yet initialized"
gpu-hardware-fault:
  - "[rank12]: RuntimeError: CUDA error: uncorrectable ECC error encountered"
peer-access:
  - "box1:5:9 [1] p2p.cc:275 NCCL WARN Cuda failure 217 'peer access is not supported between these two devices'"
device-side-assert:
  - "RuntimeError: CUDA error: device-side assert triggered"
cuda-after-fork:
  - "RuntimeError: Cannot re-initialize CUDA in forked subprocess."
tensors-on-two-devices:
  - "RuntimeError: Expected all tensors to be on the same device, but found at least two devices, cuda:2 and cpu!"
nccl-versions-differ:
  - "box3:8:8 [0] init.cc:1043 NCCL WARN Mismatched NCCL version detected : rank 8 version 22105 rank 0 version 22703"
shm-too-small:
  - "box1:5:9 [0] shm.h:28 NCCL WARN Call to posix_fallocate failed : No space left on device"
  - "OSError: [Errno 28] No space left on device: '/dev/shm/cache'"
  - "box1:6:30 [0] linux.cc:842 NCCL WARN Error while creating shared memory segment /dev/shm/nccl-Qm3a (size 9637888), error: No space left on device (28)"
  - "RuntimeError: unable to allocate shared memory(shm) for file </torch_88_1_0>: No space left on device (28)"
out-of-memory:
  - "RuntimeError: [enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: can't allocate memory: you tried to allocate 99000000000 bytes."
  - "      Reason:       OOMKilled"
disk-full:
  - "OSError: [Errno 28] No space left on device: '/data/run7/step-900.pt'"
too-many-open-files:
  - "RuntimeError: received 0 items of ancdata"
checkpoint-cut-short:
  - "RuntimeError: PytorchStreamReader failed reading zip archive: failed finding central directory"
  - "RuntimeError: PytorchStreamReader failed reading file data/12: invalid header or archive is corrupted"
requirements-not-installed:
  - |
    On node 0 (box1): pip cannot install the job's packages:
    ERROR: No matching distribution found for owl-calls
checkpoint-does-not-fit:
  - "RuntimeError: Error(s) in loading state_dict for Encoder:"
weights-only:
  - "_pickle.UnpicklingError: Weights only load failed."
share-refuses-login:
  - "mount error(13): Permission denied"
database-locked:
  - "sqlite3.OperationalError: database is locked"
  - "sqlalchemy.exc.OperationalError: (sqlite3.OperationalError) database is locked"
share-has-no-links:
  - "OSError: [Errno 95] Operation not supported: 'step-200' -> 'latest'"
  - "ln: failed to create symbolic link 'latest': Operation not supported"
share-unreachable:
  - "mount error(113): could not connect to 192.0.2.11"
samba-setting-unknown:
  - 'Unknown parameter encountered: "writeabel"'
module-missing:
  - "[rank2]: ModuleNotFoundError: No module named 'einops'"
extension-for-another-torch:
  - "ImportError: /opt/env/fused.so: undefined symbol: _ZN3c104cuda9SetDeviceEi"
library-missing:
  - "RuntimeError: Failed to import fit because of the following error:\nlibGL.so.1: cannot open shared object file"
  - "ImportError: libGL.so.1: cannot open shared object file: No such file or directory"
file-missing:
  - "[rank3]: FileNotFoundError: [Errno 2] No such file or directory: '/data/shards/0007.tar'"
no-internet:
  - "urllib.error.URLError: <urlopen error [Errno -3] Temporary failure in name resolution>"
ranks-download-at-once:
  - "[rank1]: RuntimeError: File not found or corrupted."
wrong-convolution:
  - "RuntimeError: Expected 2D (unbatched) or 3D (batched) input to conv1d, but got input of size: [32, 1, 28, 28]"
pulumi-plugin-missing:
  - "error: failed to download plugin: kubernetes-4.34.2: dial tcp: i/o timeout"
image-deleted-upstream:
  - 'Warning  Failed  kubelet  Failed to pull image "registry.example.com/k8s-staging-images/jobset/jobset:v0.10.1": not found'
hidden-init-image:
  - 'Normal  BackOff  kubelet  Back-off pulling image "alpine:3.10"'
registry-not-trusted:
  - 'Error response from daemon: Get "https://registry.example.com:5000/v2/": http: server gave HTTP response to HTTPS client'
image-missing:
  - "docker: Error response from daemon: pull access denied for team/trainer, repository does not exist"
image-not-pulled:
  - 'k2 train.2 box3 Shutdown Rejected 4 seconds ago "No such image: registry.example.com/trainer:7"'
wrong-architecture:
  - "exec /usr/bin/python3: exec format error"
docker-lacks-gpu-support:
  - 'docker: Error response from daemon: could not select device driver "" with capabilities: [[gpu]].'
swarm-cannot-place:
  - 'z9 train.1 Running Pending 2 minutes ago "no suitable node (insufficient resources on 3 nodes)"'
subnet-collides:
  - "Error response from daemon: Pool overlaps with other one on this address space"
webhook-not-ready:
  - 'Error from server (InternalError): failed calling webhook "validator.trainjob.trainer.kubeflow.org": connection refused'
gang-cannot-start:
  - "Warning  Unschedulable  volcano  4/4 tasks in gang unschedulable: pod group is not ready, 4 Pending, 4 minAvailable"
pod-does-not-fit:
  - "Warning  FailedScheduling  0/3 nodes are available: 1 node(s) had untolerated taint {a: b}, 2 Insufficient nvidia.com/gpu."
pod-not-allowed:
  - "Warning  FailedScheduling  0/2 nodes are available: 2 node(s) didn't match Pod's node affinity/selector."
claim-not-bound:
  - "Warning  FailedScheduling  0/2 nodes are available: pod has unbound immediate PersistentVolumeClaims."
pod-evicted:
  - "Message: The node was low on resource: ephemeral-storage."
object-pasted-from-cluster:
  - 'Error from server (InternalError): error when creating "runtime.yaml": resourceVersion should not be set on objects to be created'
nodes-cannot-connect:
  - "[trainup] box1 cannot connect to box2 at 192.0.2.12 port 41873: no answer. A firewall or a route is in the way."
one-way-loss:
  - "[trainup] Packets from box3 to box2 (192.0.2.12) are lost, while the other way works."
mtu-black-hole:
  - "[trainup] Small messages get from box1 to box2 (192.0.2.12), but large ones are lost."
port-leads-to-sshd:
  - "[trainup] The run failed. Port 23456 is taken on box1: an SSH server answers there: 'SSH-2.0-OpenSSH_9.2p1'."
forced-interface-is-wrong:
  - "[trainup] On box2, NCCL_SOCKET_IFNAME=eth0 names no interface. It has lo, ens3."
  - "[trainup] GLOO_SOCKET_IFNAME=docker0 makes box2 listen at 172.17.0.1, which box1 cannot reach."
output-disk-full:
  - "[trainup] On box1, the disk of the output folder /data/outputs/demo/prod/train/4 is full."
stalled:
  - "[trainup] Attempt 1 failed. The run stalled: no node printed anything for 900 s."
node-lost:
  - "[trainup] The run failed. Lost node 2 (box3): it has been silent for 30 s."
rdma-cards-cannot-connect:
  - "box2:90:131 [3] misc/ibvwrap.cc:187 NCCL WARN Call to ibv_modify_qp failed with error Connection timed out errno 110"
pull-limit-reached:
  - 'Failed to pull image "team/torch:2": toomanyrequests: You have reached your unauthenticated pull rate limit.'
quota-exceeded:
  - 'Error creating: pods "fit-node-0-1" is forbidden: exceeded quota: vision, requested: requests.cpu=8, used: requests.cpu=8, limited: requests.cpu=12'
pod-security:
  - 'Error creating: pods "fit-master-0" is forbidden: violates PodSecurity "restricted:latest": runAsNonRoot != true'
namespace-being-deleted:
  - 'configmaps "fit-1" is forbidden: unable to create new content in namespace vision because it is being terminated'
rendezvous-closed:
  - "torch.distributed.elastic.rendezvous.api.RendezvousClosedError"
horovod-no-common-interface:
  - "horovod.runner.common.util.network.NoValidAddressesFound: no address of box2 answers"
horovod-ranks-stall:
  - |
    [1,0]<stderr>:[W stall_inspector.cc:105] One or more tensors were submitted to be reduced, gathered or broadcasted by subset of ranks and are waiting for remainder of ranks for more than 60 seconds.
    [1,2]<stderr>:Horovod has been shut down.
cuda-compiler-differs:
  - "deepspeed.ops.op_builder.builder.CUDAMismatchException: >- DeepSpeed Op Builder: Installed CUDA version 11.4 does not match the version torch was compiled with 12.8"
compiler-tools-missing:
  - "deepspeed.ops.op_builder.builder.MissingCUDAException: CUDA_HOME does not exist, unable to compile CUDA op(s)"
  - "RuntimeError: Ninja is required to load C++ extensions (pip install ninja to get it)"
  - "python_headers.h:12:10: fatal error: Python.h: No such file or directory"
batch-size-does-not-divide:
  - "[rank1]: AssertionError: Check batch related parameters. train_batch_size is not equal to micro_batch_per_gpu * gradient_acc_step * world_size 96 != 4 * 2 * 16"
loss-scale-exhausted:
  - "[rank5]: Exception: Current loss scale already at minimum - cannot decrease scale anymore. Exiting run."
arguments-refused:
  - "srun: unrecognized option '--gpu=8'"
  - "Unknown option: -z"
  - "mpirun: Error: unknown option \"--hosts\""
  - "fit.py: error: argument --epochs: invalid int value: 'ten'"
  - "fit.py: error: the following arguments are required: --data"
  - "Error: No such option '--rate'."
  - "Error: Invalid value for '--rate': 'x' is not a valid float."
  - "│ Missing option '--rate'.                       │"
  - 'error: Parser key "rate":'
  - "ValueError: Some specified arguments are not used by the HfArgumentParser: ['--rate', '3']"
  - "ERROR: Could not consume arg: --rate"
  - "FATAL Flags parsing error: Unknown command line flag 'rate'"
hydra-settings-refused:
  - "Could not override 'optim.rate'."
  - "In 'train': Could not find 'model/huge'"
  - "Error parsing override 'rate=('"
  - "omegaconf.errors.MissingMandatoryValue: Missing mandatory value: data.root"
argument-gone:
  - "TypeError: TrainingArguments.__init__() got an unexpected keyword argument 'evaluation_strategy'"
cuda-libraries-mixed:
  - "ImportError: /opt/env/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister"
system-too-old:
  - "ImportError: /lib64/libstdc++.so.6: version `GLIBCXX_3.4.30' not found (required by /opt/env/fast.so)"
numpy-differs:
  - "AttributeError: module 'numpy' has no attribute 'float'."
versions-do-not-fit:
  - "ModuleNotFoundError: No module named 'torch._six'"
  - "ValueError: Due to a serious vulnerability issue in `torch.load`, upgrade"
  - "ImportError: cannot import name 'AdamW' from 'transformers' (/opt/env/site-packages/transformers/__init__.py)"
  - "AttributeError: module 'torch.library' has no attribute 'register_fake'"
checkpoint-renamed-twice:
  - "FileExistsError: [Errno 17] File exists: 'o/tmp-checkpoint-5' -> 'o/checkpoint-5'"
  - "FileNotFoundError: [Errno 2] No such file or directory: 'o/tmp-checkpoint-5/rng_state_3.pth'"
  - "FileNotFoundError: [Errno 2] No such file or directory: 'out/tmp-checkpoint-75' -> 'out/checkpoint-75'"
  - "OSError: [Errno 39] Directory not empty: 'out/tmp-checkpoint-75' -> 'out/checkpoint-75'"
compiler-does-not-fit:
  - "nvcc fatal   : Unsupported gpu architecture 'compute_90'"
extension-does-not-build:
  - "AttributeError: 'DeepSpeedCPUAdam' object has no attribute 'ds_opt_adam'"
  - "RuntimeError: Error building extension 'cpu_adam'"
  - "ImportError: /root/.cache/torch_extensions/py311/fused_adam/fused_adam.so: cannot open shared object file: No such file or directory"
command-not-found:
  - "FileNotFoundError: [Errno 2] No such file or directory: 'pdsh'"
  - "[proxy:0:0@box1] execvp error on file python"
  - "bash: line 1: torchrun: command not found"
hub-out-of-reach:
  - "OSError: We couldn't connect to 'https://hub.example.com' to load the files, and couldn't find them in the cached files."
hub-refuses:
  - "OSError: You are trying to access a gated repo."
model-not-found:
  - "ValueError: Unrecognized model in out/best. Should have a `model_type` key"
  - "OSError: team/tiny is not a local folder and is not a valid model identifier"
model-type-unknown:
  - "ValueError: The checkpoint has model type `novel` but Transformers does not recognize this architecture."
remote-code:
  - "ValueError: The repository team/tiny contains custom code which must be executed to correctly load the model."
no-padding-token:
  - "ValueError: Asking to pad but the tokenizer does not have a padding token."
no-loss:
  - "ValueError: The model did not return a loss from the inputs, only the following keys: logits."
output-folder-in-use:
  - "ValueError: Output directory (out) already exists and is not empty."
no-checkpoint-to-resume:
  - "ValueError: No valid checkpoint found in output directory (out)"
device-map-with-ranks:
  - "ValueError: You can't train a model that has been loaded with `device_map='auto'` in any distributed mode."
shared-tensors:
  - "RuntimeError: \n            Some tensors share memory, this will lead to duplicate memory on disk"
layer-to-wrap-missing:
  - "ValueError: Could not find the transformer layer class Block in the model."
fsdp-types-differ:
  - "ValueError: Must flatten tensors with uniform dtype but got torch.bfloat16 and torch.float32"
weights-still-sharded:
  - "RuntimeError: 'weight' must be 2-D"
consumer-gpus-lack-p2p:
  - "NotImplementedError: Using RTX 4000 series doesn't support faster communication broadband via P2P or IB."
deepspeed-settings-differ:
  - "ValueError: Please correct the following DeepSpeed config values that mismatch TrainingArguments values:"
no-sync-under-zero:
  - "AssertionError: no_sync context manager is incompatible with gradient partitioning logic of ZeRO stage 2"
zero-checkpoint-of-another-size:
  - "deepspeed.runtime.zero.utils.ZeRORuntimeException: The checkpoint being loaded used a DP world size of 4 but the current world size is 6."
zero-parameters-in-flight:
  - "RuntimeError: disagreement between rank0 and rank3: rank0: [4]"
  - "RuntimeError: still have inflight params [{'id': 7}]"
offload-needs-its-optimizer:
  - "deepspeed.runtime.zero.utils.ZeRORuntimeException: You are using ZeRO-Offload with a client provided optimizer"
deepspeed-cannot-log-in:
  - "subprocess.CalledProcessError: Command '['ssh box1 hostname -I']' returned non-zero exit status 255."
  - "subprocess.CalledProcessError: Command 'ssh -o PasswordAuthentication=no box7 hostname' returned non-zero exit status 255."
  - "RuntimeError: Using hostfile at hosts but host=box7 was not reachable via ssh."
lightning-sizes-differ:
  - "ValueError: You set `devices=4` and `num_nodes=1` in Lightning, but the product (4 * 1) does not match the world size (8)."
lightning-wants-more-gpus:
  - "lightning.fabric.utilities.exceptions.MisconfigurationException: You requested gpu: [0, 1, 2]"
monitored-metric-missing:
  - "RuntimeError: Early stopping conditioned on metric `val_loss` which is not available."
wandb-not-logged-in:
  - "wandb.errors.UsageError: api_key not configured (no-tty)."
tensor-on-the-wrong-device:
  - "RuntimeError: No backend type associated with device type cpu"
illegal-memory-access:
  - "torch.AcceleratorError: CUDA error: an illegal memory access was encountered"
gpu-taken:
  - "RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable"
gpu-too-old:
  - "RuntimeError: FlashAttention only supports Ampere GPUs or newer."
nvlink-multicast:
  - "box1:70:99 [2] transport/nvls.cc:254 NCCL WARN Cuda failure 1 'invalid argument'"
bus-error:
  - "E1225 10:02:11 api.py:882] failed (exitcode: -7) local_rank: 3 (pid: 91) of binary: /usr/bin/python3"
  - "run.sh: line 4:  8121 Bus error               (core dumped) python fit.py"
illegal-instruction:
  - "Illegal instruction (core dumped)"
time-limit:
  - "slurmstepd: error: *** JOB 77 ON box1 CANCELLED AT 2026-12-25T10:00:00 DUE TO TIME LIMIT ***"
taken-away:
  - "slurmstepd: error: *** JOB 77 ON box1 CANCELLED AT 2026-12-25T10:00:00 DUE TO PREEMPTION ***"
rank-0-never-answered:
  - "RuntimeError: [3] is retrieving ncclUniqueId from [0] by key '0', but store->get('0') got error: Socket Timeout"
group-made-twice:
  - "ValueError: trying to initialize the default process group twice!"
mpi-as-root:
  - "mpirun has detected an attempt to run as root."
ranks-not-connected:
  - "torch.distributed.DistStoreError: wait timeout after 600000ms, keys: /default_pg/0//cpu//0/1"
nccl-transports-differ:
  - "box4:51:80 [1] misc/socket.cc:441 NCCL WARN socketFinalizeAccept: wrong type 4 != 3"
nccl-settings-differ:
  - "box4:51:80 [1] bootstrap.cc:77 NCCL WARN Message truncated : received 1024 bytes instead of 256"
weights-damaged:
  - "safetensors_rust.SafetensorError: Error while deserializing header: HeaderTooLarge"
path-not-allowed:
  - "PermissionError: [Errno 13] Permission denied: '/.cache'"
shapes-differ:
  - "RuntimeError: mm: mat1 and mat2 shapes cannot be multiplied (2x3 and 2x3)"
types-differ:
  - "RuntimeError: expected scalar type Half but found Float"
half-not-implemented:
  - "RuntimeError: \"triu_tril_cuda_template\" not implemented for 'BFloat16'"
index-out-of-range:
  - "IndexError: Target 12 is out of bounds."
samples-differ-in-size:
  - "RuntimeError: stack expects each tensor to be equal size, but got [1] at entry 0 and [2] at entry 1"
no-samples:
  - "ValueError: num_samples should be a positive integer value, but got num_samples=0"
batch-of-one:
  - "ValueError: Expected more than 1 value per channel when training, got input size torch.Size([1, 4])"
loss-has-no-gradient:
  - "RuntimeError: element 0 of tensors does not require grad and does not have a grad_fn"
changed-in-place:
  - "RuntimeError: one of the variables needed for gradient computation has been modified by an inplace operation"
backward-twice:
  - "RuntimeError: Trying to backward through the graph a second time"
checkpointing-differs:
  - "torch.utils.checkpoint.CheckpointError: Recomputed values for the following tensors have different metadata"
fp16-weights:
  - "ValueError: Attempting to unscale FP16 gradients."
loss-not-finite:
  - "Loss is nan, stopping training"
hidden-by-the-wrapper:
  - "AttributeError: 'DistributedDataParallel' object has no attribute 'generate'"
meta-tensor:
  - "NotImplementedError: Cannot copy out of meta tensor; no data!"
cannot-be-pickled:
  - "TypeError: cannot pickle '_thread.lock' object"
main-not-guarded:
  - "RuntimeError: \n        An attempt has been made to start a new process before the"
loader-worker-died:
  - "RuntimeError: DataLoader worker (pid(s) 311) exited unexpectedly"
process-aborted:
  - "Floating point exception"
  - "Aborted (core dumped)"
  - "terminate called after throwing an instance of 'std::runtime_error'"
  - "[box1:4411] *** Process received signal ***"
launcher-reports-failure:
  - "command terminated with exit code 2"
  - "E1225 10:02:11 api.py:882] failed (exitcode: 2) local_rank: 0 (pid: 91) of binary: /usr/bin/python3"
  - "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "
  - "subprocess.CalledProcessError: Command '['/usr/bin/python3', '-u', 'fit.py']' returned non-zero exit status 1."
  - "[2026-12-25 10:00:00,100] [ERROR] [launch.py:325:sigkill_handler] ['python', 'fit.py'] exits with return code = 1"
  - "torch.multiprocessing.spawn.ProcessExitedException: process 2 terminated with exit code 3"
  - "[rank: 1] Child process with PID 512 terminated with code 1. Forcefully terminating all other processes"
  - "srun: error: box2: tasks 4-7: Exited with exit code 1"
  - "pdsh@box1: box2: ssh exited with exit code 1"
  - "mpirun detected that one or more processes exited with non-zero status, thus causing"
  - "RuntimeError: Horovod detected that one or more processes exited with non-zero status"
  - "=   BAD TERMINATION OF ONE OF YOUR APPLICATION PROCESSES"
  - "trainer-1 exited with code 1"
  - "MPI_ABORT was invoked on rank 2 in communicator MPI_COMM_WORLD"
stopped-from-outside:
  - "torch.distributed.elastic.multiprocessing.api.SignalException: Process 5120 got signal: 15"
  - "KeyboardInterrupt"
  - "slurmstepd: error: *** STEP 77.0 ON box1 CANCELLED AT 2026-12-25T10:00:00 ***"
launcher-ends-the-rest:
  - "W1225 10:02:11.100000 7 api.py:897] Sending process 91 closing signal SIGTERM"
nccl-error:
  - "RuntimeError: NCCL error in: ProcessGroupNCCL.cpp:825, unhandled system error, NCCL version 2.7.8"
  - "ncclInternalError: Internal check failed."
  - "box2: Test NCCL failure common.cu:700 'unhandled system error'"
nccl-warning:
  - "box2:9:31 [0] init.cc:412 NCCL WARN Attribute busid of node nic not found"
gloo-error:
  - "RuntimeError: [../third_party/gloo/gloo/transport/tcp/pair.cc:211] address family mismatch"
mpi-error:
  - "*** MPI_ERRORS_ARE_FATAL (the job ends)"
  - "[box1:771] *** An error occurred in MPI_Init_thread"
  - "ORTE was unable to reliably start one or more daemons."
slurm-error:
  - "srun: error: Unable to create step for job 77: More processors requested than permitted"
cuda-error:
  - "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasSgemm`"
  - "CUDA error at kernels.cu:88: invalid configuration argument"
native-error:
  - "terminate called after throwing an instance of 'std::out_of_range'\n  what():  map::at\nAborted (core dumped)"
  - "python: pool.c:31: take: Assertion `size > 0' failed."
connection-failed:
  - "BrokenPipeError: [Errno 32] Broken pipe"
  - "torch.distributed.DistNetworkError: Unknown error"
hydra-target-missing:
  - "Error locating target 'mine.Net', set env var HYDRA_FULL_ERROR=1 to see chained exception."
compiler-error:
  - |
    /opt/env/ops/adam.cu(41): error: identifier "half2" is undefined
    ninja: build stopped: subcommand failed.
    subprocess.CalledProcessError: Command '['ninja', '-v']' returned non-zero exit status 1.
folder-missing:
  - "RuntimeError: Parent directory runs/7 does not exist."
link-local-address:
  - "box2:7:9 [0] socket.h:409 NCCL WARN Connect to fe80::1%4<40211> failed : Network is unreachable"
mkl-too-new:
  - "ImportError: /env/libtorch_cpu.so: undefined symbol: iJIT_NotifyEvent"
mkl-threads-differ:
  - "Error: MKL_THREADING_LAYER=INTEL is incompatible with libgomp.so.1\nfailed (exitcode: 1) local_rank: 0"
library-differs:
  - "ImportError: /lib/libp11-kit.so.0: undefined symbol: ffi_type_pointer"
cuda-library-missing:
  - "ImportError: libcudart.so.11.0: cannot open shared object file"
columns-dropped:
  - "IndexError: Invalid key: 31 is out of bounds for size 0"
no-chat-template:
  - "ValueError: Cannot do so because tokenizer.chat_template is not set"
quantised-without-adapters:
  - "ValueError: You cannot perform fine-tuning on purely quantized models."
adapter-targets-missing:
  - "ValueError: Target modules {'wq'} not found in the base model."
accelerator-was-reset:
  - "AttributeError: `AcceleratorState` object has no attribute `distributed_type`."
deepspeed-settings-refused:
  - "pydantic_core.ValidationError: 2 validation errors for DeepSpeedZeroConfig"
deepspeed-settings-missing:
  - "ValueError: Expected a string path to an existing deepspeed config. Received: z.json"
lightning-cannot-fork:
  - "RuntimeError: Lightning can't create new processes if CUDA is already initialized."
checkpoint-names-a-gpu:
  - "RuntimeError: Attempting to deserialize object on CUDA device 5"
cuda-library-does-not-start:
  - "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED"
no-libuv:
  - "RuntimeError: use_libuv was requested but is missing"
too-many-mappings:
  - "RuntimeError: unable to mmap 64 bytes from file </torch_5_6>: Cannot allocate memory (12)"
optimizer-has-no-gradients:
  - "AssertionError: No inf checks were recorded for this optimizer."

title: GPUs
failures:
  gpu-out-of-memory:
    signs:
      - ["CUDA out of memory. Tried to allocate"]
      - ["Error: CUDA out of memory"]
      - ["CUDA error: out of memory"]
      - [Cuda failure, out of memory]
      - ["HIP out of memory. Tried to allocate"]
      - ["OutOfMemoryError: ", 'OutOfMemoryError: (CUDA|Allocation on device)']
      - [Failed to CUDA calloc]
    cause: A GPU ran out of memory.
    remedy: Lower the batch size for each rank. Check in nvidia-smi that no other program uses the GPU, and that each rank has set its own device.
    source: PyTorch 2.16, libc10_cuda.so; NCCL, src/include/cudawrap.h
  ranks-share-a-gpu:
    signs:
      - [Duplicate GPU detected]
      - [Multiple Ranks are using the same GPU]
    cause: Two ranks use the same GPU, which NCCL refuses.
    remedy: Call torch.cuda.set_device with LOCAL_RANK, and run no more ranks on a node than it has GPUs. On a swarm, check that the advertised resource and swarm-resource have the same name.
    source: NCCL 2.21 and later, src/init.cc
  no-such-gpu:
    signs:
      - [invalid device ordinal]
      - [device >= 0 && device < num_gpus]
    cause: A rank asked for a GPU number that its node does not have.
    remedy: Choose the device by LOCAL_RANK, not by RANK, and set procsPerNode to auto or to the number of GPUs.
    source: The CUDA 13 runtime
  no-gpu-visible:
    signs:
      - [Found no NVIDIA driver on your system, Error]
      - [No CUDA GPUs are available, Error]
      - [no CUDA-capable device is detected, 'Error: |NCCL WARN']
      - [ProcessGroupNCCL is only supported with GPUs]
    cause: The process sees no GPU.
    remedy: Set resources.gpu, check CUDA_VISIBLE_DEVICES, and check that nvidia-smi works on the host.
    source: PyTorch 2.16, libc10_cuda.so; the CUDA 13 runtime
  checkpoint-names-a-gpu:
    signs:
      - [Attempting to deserialize object on]
    cause: A checkpoint was saved from a GPU that this process does not see.
    remedy: Pass map_location="cpu" to torch.load, and then move the model to the rank's own device.
    source: PyTorch, serialization.py
  cuda-library-does-not-start:
    signs:
      - [CUBLAS_STATUS_ALLOC_FAILED]
      - [_STATUS_NOT_INITIALIZED, '(CUBLAS|CUDNN)_STATUS_NOT']
      - [Unable to find a valid cuDNN algorithm]
    cause: cuBLAS or cuDNN could not start its work. Usually the GPU's memory is full, an earlier kernel met an index out of range, or the library does not fit this torch.
    remedy: Look at the free memory in nvidia-smi, and try a smaller batch. Then run one batch on the CPU, and take other CUDA folders out of LD_LIBRARY_PATH.
    source: cuBLAS and cuDNN, status codes; https://github.com/EleutherAI/lm-evaluation-harness/issues/1689
  driver-too-old:
    signs:
      - [The NVIDIA driver on your system is too old]
      - [CUDA driver version is insufficient for CUDA runtime version]
      - ["requirement error: unsatisfied condition: cuda"]
    cause: This torch or image was built for a newer CUDA than the host's driver supports.
    remedy: Use a torch or an image for the CUDA version that nvidia-smi shows, or have the driver upgraded.
    source: PyTorch 2.16, libc10_cuda.so; the CUDA 13 runtime; https://github.com/NVIDIA/nvidia-docker/issues/1442
  torch-without-cuda:
    signs:
      - [Torch not compiled with CUDA enabled]
      - [Distributed package doesn't have NCCL built in]
      - ["'torch._C' has no attribute '_cuda_setDevice'"]
    cause: This is a build of torch for CPUs only.
    remedy: Install a CUDA build, or use the gloo back end on the CPU.
    source: PyTorch, cuda/__init__.py and distributed/distributed_c10d.py
  gpu-not-supported:
    signs:
      - [no kernel image is available for execution on the device]
    cause: This torch, or an extension, has no code for this generation of GPU.
    remedy: Use a build whose torch.cuda.get_arch_list() includes the GPU's compute capability.
    source: The CUDA 13 runtime
  container-lost-its-gpus:
    signs:
      - ["Failed to initialize NVML: Unknown Error"]
    cause: A running container lost its GPUs, as happens when systemd reloads its units.
    remedy: Start the container again, and change a host only while it is idle.
    source: https://github.com/NVIDIA/nvidia-container-toolkit/issues/48
  driver-replaced:
    signs:
      - [Driver/library version mismatch]
    cause: The NVIDIA driver was upgraded, and the old kernel module is still loaded.
    remedy: Restart the host, and keep automatic upgrades away from the driver.
    source: nvidia-smi
  cuda-does-not-start:
    signs:
      - [CUDA unknown error]
      - [system not yet initialized]
    cause: CUDA cannot start, even if nvidia-smi works. The module nvidia_uvm is missing or stuck, or on an NVSwitch machine the fabric manager is down.
    remedy: Reload nvidia_uvm, start nvidia-fabricmanager in the driver's version, or restart the host.
    source: PyTorch 2.16, libc10_cuda.so; the CUDA 13 runtime
  gpu-hardware-fault:
    signs:
      - [uncorrectable ECC error encountered]
      - [GPU has fallen off the bus]
      - [uncorrectable NVLink error]
      - [Invalid access of peer GPU memory over nvlink]
    cause: A GPU or its link has a hardware fault.
    remedy: Find it by the Xid lines in `dmesg`, leave that host out, and resume from a checkpoint.
    source: The CUDA 13 runtime; NVIDIA's kernel driver
  peer-access:
    signs:
      - [peer access is not supported between these two devices]
    cause: Two GPUs in one host cannot exchange data directly.
    remedy: Check the host's ACS and IOMMU settings. NCCL_P2P_DISABLE=1 avoids it, at a cost in speed.
    source: The CUDA 13 runtime
  device-side-assert:
    signs:
      - [device-side assert triggered]
      - [Assertion, 'thread: \[.*Assertion .*(srcIndex <|n_classes|index out of bounds)']
    cause: A GPU kernel met an index out of range, most often a label or token beyond the size of a layer.
    remedy: Run one batch on the CPU, or with CUDA_LAUNCH_BLOCKING=1, to see the real line.
    source: The CUDA 13 runtime
  cuda-after-fork:
    signs:
      - [Cannot re-initialize CUDA in forked subprocess]
    cause: A forked process, usually a data loader's worker, used CUDA.
    remedy: Keep the data set on the CPU, or pass multiprocessing_context="spawn".
    source: PyTorch, cuda/__init__.py
  tensors-on-two-devices:
    signs:
      - [Expected all tensors to be on the same device]
      - [module must have its parameters and buffers on device]
      - [indices should be either on cpu or on the same device]
    cause: One operation got tensors from different devices.
    remedy: Move the model and each batch to the rank's own device, and load checkpoints with map_location.
    source: PyTorch 2.16, libtorch_cpu.so
  nccl-versions-differ:
    signs:
      - [Mismatched NCCL version detected]
    cause: The nodes run different versions of NCCL.
    remedy: Use the same image digest, or the same pinned torch, on all of them.
    source: NCCL, src/init.cc
  tensor-on-the-wrong-device:
    signs:
      - [No backend type associated with device type]
      - [Tensors must be CUDA and dense]
    cause: A collective got a tensor that its back end cannot send, as when NCCL gets one that is on the CPU.
    remedy: Move the tensor to the rank's GPU first, or pass backend="cpu:gloo,cuda:nccl" to init_process_group.
    source: PyTorch 2.16, libtorch_cpu.so
  illegal-memory-access:
    signs:
      - [an illegal memory access was encountered]
      - ["CUDA error: misaligned address"]
      - ["CUDA error: unspecified launch failure"]
    cause: A GPU kernel crashed, through a bad index, a fault in the kernel or a faulty GPU. The line that reports it is often a later one.
    remedy: Run again with CUDA_LAUNCH_BLOCKING=1 in the job's env. If it is always the same GPU, look for Xid lines in that host's `dmesg`.
    source: The CUDA 13 runtime
  gpu-taken:
    signs:
      - [busy or unavailable, CUDA-capable]
    cause: The GPU takes no further process. It is in exclusive mode and in use, or is not in working order.
    remedy: Look at its processes and compute mode in nvidia-smi, and have each rank set its own device before it uses CUDA.
    source: The CUDA 13 runtime
  gpu-too-old:
    signs:
      - [only supports Ampere GPUs or newer]
      - [Your setup doesn't support bf16]
      - [does not support bfloat16, Error]
      - [requires Ampere or a newer GPU arch]
    cause: The script asks for bf16, tf32 or FlashAttention, and this node has no GPU that supports it.
    remedy: Use fp16 or float32 and torch's own attention, or run on Ampere or newer. If the GPU is that new, check that torch sees it.
    source: Transformers, training_args.py; flash-attn; PyTorch, amp/autocast_mode.py
  nvlink-multicast:
    signs:
      - [Failed to bind NVLink SHARP]
      - [transport/nvls.cc, 'NCCL WARN Cuda failure (?!.*out of memory)']
    cause: NCCL could not set up multicast over the NVSwitches, which usually means that the fabric manager is in a bad state.
    remedy: Restart the host, or its fabric manager and GPUs. NCCL_NVLS_ENABLE=0 in the job's env avoids it, at some cost in speed.
    source: https://github.com/NVIDIA/nccl/issues/1562

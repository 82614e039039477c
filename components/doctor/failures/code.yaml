title: Code and packages
failures:
  file-left-out:
    signs:
      - [" was left out of the job's code, since "]
    cause: The script needs a file that is in your folder, and that was not shipped.
    remedy: Ship it with a line such as !data/vocab.json in .trainupignore. For data, put it on a volume and name it under the job's links.
    source: trainup, the launcher
  requirements-not-installed:
    signs:
      - ["pip cannot install the job's packages"]
    cause: The job's requirements could not be installed. pip's last lines name the package.
    remedy: If pip found no version, check the name, the version and the index. If a build failed, pin a version that has a wheel, or put the package in an image.
    source: trainup, the launcher
  module-missing:
    signs:
      - ["No module named ", '(ModuleNotFoundError|ImportError|python[\d.]*): No module named (?!.(torch|torchvision|transformers|accelerate|deepspeed|pytorch_lightning|lightning|huggingface_hub)\.)']
      - [No module named, 'Failed to import .* No module named']
      - [Error while finding module specification]
    cause: A Python package is missing where this rank runs, or a module of yours was not shipped.
    remedy: Add the package to the job's requirements or image. For your own module, name a folder that holds it as code.
    source: CPython
  cuda-libraries-mixed:
    signs:
      - ["undefined symbol: ", 'symbol: (nccl|__nvJitLink|cublas|cudnn|cusparse|cupti)|libcu\w+\.so[\d.]*: undefined']
      - [cuDNN version incompatibility]
      - [were compiled with different CUDA]
    cause: torch and the NVIDIA libraries or packages that were loaded with it are of versions that do not belong together.
    remedy: Install torch and its nvidia-* packages afresh, and keep other CUDA, cuDNN and NCCL folders out of LD_LIBRARY_PATH.
    source: glibc's dynamic loader; PyTorch, backends/cudnn/; torchvision
  system-too-old:
    signs:
      - ["' not found (required by", 'GLIBC|CXXABI']
    cause: A compiled package needs a newer glibc or libstdc++ than the one that was loaded.
    remedy: Use a newer image or libstdc++, or a build of the package for this system.
    source: glibc's dynamic loader
  numpy-differs:
    signs:
      - [numpy.dtype size changed, ValueError]
      - ["RuntimeError: Numpy is not available"]
      - [numpy.core.multiarray failed to import]
      - ["module 'numpy' has no attribute"]
      - [was removed in the NumPy 2]
    cause: A package was made for another version of NumPy.
    remedy: Upgrade that package, or pin the NumPy that it was made for, often numpy<2, in the job's requirements.
    source: NumPy; PyTorch 2.16
  versions-do-not-fit:
    signs:
      - [cannot import name, "^(?!.*partially initialized).*(ImportError|Failed to import).*(-packages/|unknown location)"]
      - [has no attribute, "AttributeError: module '(?!torch._C' has no attribute '_cuda_setDevice')(torch|transformers|accelerate|deepspeed|triton|huggingface_hub)"]
      - ["No module named ", 'Error: No module named .(torch|torchvision|transformers|accelerate|deepspeed|pytorch_lightning|lightning|huggingface_hub)\.']
      - [is required for a normal functioning of this module]
      - [Due to a serious vulnerability issue in, Error]
      - [" requires ", 'ImportError: .* requires .*(library|>=|[Aa]ccelerate|latest version)']
    cause: A package lacks something that the code needs of it, so it is missing or of another version than the code was written for.
    remedy: Pin the versions that the project names in the job's requirements. `pip check` shows those that disagree.
    source: CPython; Transformers, utils/versions.py and utils/import_utils.py
  extension-for-another-torch:
    signs:
      - ["undefined symbol: ", '(Error|symbol lookup error|\.so[\d.]*: ).*symbol: (_Z|THP|$)']
      - [operator torchvision::nms does not exist]
    cause: A compiled package was built for another version of torch or CUDA.
    remedy: Build it again against this torch, or install versions that belong together.
    source: glibc's dynamic loader
  mkl-too-new:
    signs:
      - ["undefined symbol: iJIT_"]
    cause: conda's build of torch needs a symbol that MKL dropped in 2024.1.
    remedy: Pin mkl=2024.0 in the conda environment, or install torch with pip.
    source: https://github.com/pytorch/pytorch/issues/123097
  mkl-threads-differ:
    needs_failure: true
    signs:
      - [MKL_THREADING_LAYER=INTEL is incompatible with]
    cause: conda's MKL refuses Intel's threads in a process that has loaded GNU's, as torch does.
    remedy: Set MKL_THREADING_LAYER to GNU in the job's env.
    source: https://github.com/pytorch/pytorch/issues/37377
  library-differs:
    signs:
      - ["undefined symbol: ", 'Error|symbol lookup error']
    cause: A compiled library needs a function that the libraries which were loaded do not have, so one of them is of another version or build.
    remedy: "`ldd` on the file that the line names shows where its libraries come from. Check LD_LIBRARY_PATH, and reinstall its package."
    source: glibc's dynamic loader
  cuda-library-missing:
    signs:
      - [cannot open shared object file, '(Error|error while loading).*\blib(cudart|cublas|cudnn|cusparse|cusolver|cufft|curand|cupti|nvrtc|nccl)\w*\.so']
    cause: A package was built for a version of CUDA, cuDNN or NCCL that is not installed here.
    remedy: Install the package's build for torch.version.cuda. If it is torch itself, install it afresh with its nvidia-* packages.
    source: glibc's dynamic loader
  library-missing:
    signs:
      - [cannot open shared object file, "^(?!.*torch_extensions).*(ImportError|OSError|RuntimeError|error while loading)"]
    cause: A system library is missing where this rank runs.
    remedy: Add the package that holds it to the image or host. libcuda.so comes from the driver, so there the container lacks its GPUs.
    source: glibc's dynamic loader
  checkpoint-renamed-twice:
    signs:
      - ["' -> '", "(FileNotFoundError|FileExistsError|Directory not empty).*(checkpoint|ckpt|\\.pth?\\b|\\.safetensors).*' -> '"]
      - [tmp-checkpoint-, 'FileNotFoundError|Parent directory .* does not exist']
    cause: Several nodes rename one checkpoint on a shared disk, or the disk is not shared and only one node has it.
    remedy: Save on one node only, to a volume that all nodes share. With Transformers, leave save_on_each_node off there, and use 4.39 or newer.
    source: https://github.com/huggingface/transformers/issues/27925
  folder-missing:
    signs:
      - ["Parent directory ", does not exist]
    cause: torch.save was given a path in a folder that is not there on this node.
    remedy: Make the folder first, or save under ${TRAINUP_OUTPUT}.
    source: PyTorch 2.16, libtorch_cpu.so
  file-missing:
    signs:
      - ["FileNotFoundError: [Errno 2]", "^(?!.*(bin/nvcc|'ninja|'pdsh|'ssh|'mpirun|'srun|'torchrun)')"]
      - ["can't open file ", Errno 2]
    cause: A file is not there on this node.
    remedy: Put data on a volume, and name it with ${volumes.NAME} or under the job's links. Relative paths start from the job's working folder. If other nodes find the file, its folder is not really shared.
    source: CPython
  no-internet:
    signs:
      - [urlopen error, 'URLError.*(name resolution|Name or service not known|unreachable|timed out)']
    cause: The script downloads something, and this node has no way out.
    remedy: Put the files on a volume or name a mirror, and let only one rank fetch them.
    source: CPython, urllib
  ranks-download-at-once:
    signs:
      - ["RuntimeError: File not found or corrupted"]
      - ["RuntimeError: Dataset not found"]
    cause: A data set is missing or damaged, as happens when all ranks download it into one folder at once.
    remedy: Delete the partial files. Download on one rank, and let the others wait at a barrier.
    source: torchvision
  wrong-convolution:
    signs:
      - [(batched) input to conv]
    cause: A convolution got an input with another number of dimensions than it takes, as when Conv1d is used on images or a batch has been flattened.
    remedy: Print the input's shape. Images need Conv2d, and the shape batch, channels, height, width.
    source: PyTorch 2.16, libtorch_cpu.so
  pulumi-plugin-missing:
    signs:
      - [no resource plugin ']
      - [failed to download plugin]
    cause: Pulumi fetches its plugins from GitHub, and this machine could not.
    remedy: Fetch the plugin elsewhere, and run `pulumi plugin install resource NAME VERSION --file FILE`.
    source: Pulumi 3.125, the CLI
  cuda-compiler-differs:
    signs:
      - [does not match the version torch was compiled with, Exception|Error]
      - [mismatches the version that was used to compile]
    cause: An extension such as DeepSpeed's is compiled on this machine, and the CUDA compiler here is not of torch's CUDA version.
    remedy: Use an image or a CUDA toolkit that matches torch.version.cuda.
    source: https://github.com/deepspeedai/DeepSpeed/issues/2902
  compiler-tools-missing:
    signs:
      - ["CUDA_HOME does not exist, unable to compile", Exception|Error]
      - [Ninja is required to load C++ extensions, "Error: "]
      - ["fatal error: Python.h: No such file"]
      - ["No such file or directory: ", "(bin/nvcc|'ninja)'"]
      - [CUDA_HOME environment variable is not set, Error]
      - [Failed to find C compiler]
      - [No working C++ compiler found]
    cause: An extension is compiled on first use, and a compiler, ninja or Python's headers are missing.
    remedy: Use a devel image in place of a runtime one, or install the CUDA toolkit, g++, ninja and python3-dev.
    source: DeepSpeed, op_builder/builder.py; PyTorch, utils/cpp_extension.py; https://github.com/deepspeedai/DeepSpeed/issues/3223
  compiler-does-not-fit:
    signs:
      - [unsupported GNU version]
      - [too old version of GCC]
      - ["nvcc fatal ", Unsupported]
    cause: An extension is compiled on this machine, and nvcc does not fit the GPU or the C++ compiler is of the wrong version.
    remedy: Use a devel image of torch's CUDA version, or set CUDA_HOME, CXX and TORCH_CUDA_ARCH_LIST in the job's env.
    source: nvcc; PyTorch's headers
  compiler-error:
    # Libraries also compile small programs only to see whether that works.
    needs_failure: true
    signs:
      - ["error: ", '\.(cu|cuh|cpp|cc|h|hpp)(:\d+(:\d+)?|\(\d+\)): (fatal )?error: (?!\(-?\d)']
      - ["nvcc fatal "]
    cause: An extension is compiled on this machine, and the compiler refused it with the line above.
    remedy: Check that nvcc, the C++ compiler and the extension's version all fit this torch, and that any missing header is installed.
    source: GCC, nvcc
  extension-does-not-build:
    level: symptom
    signs:
      - ["Error building extension '"]
      - ["ninja: build stopped"]
      - ["has no attribute 'ds_opt_adam'"]
      - [torch_extensions, 'cannot open shared object file']
      - [CalledProcessError, "\\['ninja'"]
    cause: An extension that is compiled on first use did not build.
    remedy: Read the compiler's first error, further up. Check that nvcc is of torch's CUDA version, and delete ~/.cache/torch_extensions before you try again.
    source: https://github.com/deepspeedai/DeepSpeed/issues/4889; https://github.com/deepspeedai/DeepSpeed/issues/1846
  command-not-found:
    signs:
      - [": command not found", '(torchrun|python[\d.]*|deepspeed|accelerate|mpirun|horovodrun|orted|prted|srun|pdsh): command']
      - [executable file not found in]
      - ["execve(): "]
      - [execvp error on file]
      - ["FileNotFoundError: ", "'(pdsh|ssh|mpirun|srun|torchrun)'"]
    cause: The program to start is not on this node, or not on its PATH.
    remedy: Install it on every node, or give its whole path. A login by SSH does not activate your virtualenv.
    source: bash, runc, Slurm, MPICH, CPython
  batch-size-does-not-divide:
    signs:
      - ["AssertionError: Check batch related parameters"]
    cause: DeepSpeed's train_batch_size was written for another number of ranks.
    remedy: Leave train_batch_size out of its settings, so that it follows from the micro batch, the accumulation steps and the world size.
    source: https://github.com/deepspeedai/DeepSpeed/issues/6914
  loss-scale-exhausted:
    signs:
      - [Current loss scale already at minimum]
    cause: In fp16 the gradients overflowed at every scale, so the loss has diverged or is NaN.
    remedy: Use bf16 if the GPUs have it. Else lower the learning rate, and look for bad samples.
    source: https://github.com/deepspeedai/DeepSpeedExamples/issues/418

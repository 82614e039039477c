title: Code and packages
failures:
  file-left-out:
    signs:
      - [" was left out of the job's code, since "]
    cause: The script needs a file that is in your folder, and that was not shipped.
    remedy: Ship it with a line such as !data/vocab.json in .trainupignore. For data, put it on a volume and name it under the job's links.
    source: trainup, the launcher
  module-missing:
    signs:
      - ["No module named ", '(ModuleNotFoundError|ImportError|python[\d.]*): No module named']
    cause: A Python package is missing where this rank runs, or a module of yours was not shipped.
    remedy: Add the package to the job's requirements or image. For your own module, name a folder that holds it as code.
    source: CPython
  extension-for-another-torch:
    signs:
      - ["undefined symbol: ", Error]
      - [operator torchvision::nms does not exist]
    cause: A compiled package was built for another version of torch or CUDA.
    remedy: Install versions that belong together, or rebuild the package.
    source: glibc's dynamic loader
  library-missing:
    signs:
      - [cannot open shared object file, "ImportError|OSError|error while loading"]
    cause: A system library is missing where this rank runs.
    remedy: Add the package that holds it to the image or host. libcuda.so comes from the driver, so there the container lacks its GPUs.
    source: glibc's dynamic loader
  file-missing:
    signs:
      - ["FileNotFoundError: [Errno 2]"]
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
    cause: A convolution got an input with another number of dimensions than it takes, as when Conv1d is used on images.
    remedy: Use Conv2d for images, with input of the shape batch, channels, height, width.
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
    cause: DeepSpeed compiles its operations on first use, and the CUDA compiler here is not of torch's CUDA version.
    remedy: Use an image or a CUDA toolkit that matches torch.version.cuda.
    source: https://github.com/deepspeedai/DeepSpeed/issues/2902
  compiler-tools-missing:
    signs:
      - ["CUDA_HOME does not exist, unable to compile", Exception|Error]
      - [Ninja is required to load C++ extensions, "Error: "]
      - ["fatal error: Python.h: No such file"]
    cause: An extension is compiled on first use, and nvcc, ninja or Python's headers are missing.
    remedy: Use a devel image in place of a runtime one, or install the CUDA toolkit, ninja and python3-dev.
    source: DeepSpeed, op_builder/builder.py; PyTorch, utils/cpp_extension.py; https://github.com/deepspeedai/DeepSpeed/issues/3223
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

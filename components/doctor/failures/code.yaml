title: Code and packages
failures:
  module-missing:
    signs:
      - ["No module named ", '(ModuleNotFoundError|ImportError|python[\d.]*): No module named']
    cause: A Python package is missing where this rank runs, or a module of yours was not shipped.
    remedy: Add the package to the job's requirements or image. For your own module, name a folder that holds it as code, and check .gitignore.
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
    cause: A file is not there on this node. If other nodes find it, the folder is not really shared.
    remedy: Put data on a volume, and name it with ${volumes.NAME}. Relative paths start from the top of the job's code.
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

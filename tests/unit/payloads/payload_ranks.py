"""Real ranks for tests. They are forked from a server that has imported torch, which saves seconds for each."""

import gzip
import multiprocessing
import os
import runpy
import struct
import sys
import time
from pathlib import Path

from trainup.node.launch.group import network

CHECKOUT = Path(__file__).parents[3]
PATIENCE = 180
CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(["torch", "torch._dynamo", "pytest"])


class Ranks:
    """Calls `function(*arguments)` on every rank. `{rank}` in the environment's values stands for the rank."""

    def __init__(self, folder, size, function, arguments, environment):
        folder.mkdir()
        self.port = network.Port()
        self.paths = [folder / f"{rank}.log" for rank in range(size)]
        self.processes = []
        for rank, path in enumerate(self.paths):
            path.touch()
            variables = {
                "RANK": rank,
                "WORLD_SIZE": size,
                "MASTER_ADDR": "127.0.0.1",
                "MASTER_PORT": self.port.number,
                "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
                "CUDA_VISIBLE_DEVICES": "",
                **environment,
            }
            variables = {name: str(value).replace("{rank}", str(rank)) for name, value in variables.items()}
            self.processes.append(CONTEXT.Process(target=_be_rank, args=(path, variables, function, arguments)))
            self.processes[-1].start()

    def log(self, rank):
        return self.paths[rank].read_text()

    def await_text(self, text):
        deadline = time.monotonic() + PATIENCE
        while text not in self.log(0):
            assert self.processes[0].is_alive(), self.log(0)
            assert time.monotonic() < deadline, self.log(0)
            time.sleep(0.005)

    def expect_exit(self, code):
        for rank, process in enumerate(self.processes):
            process.join(PATIENCE)
            assert process.exitcode == code, self.log(rank)
        return [self.log(rank) for rank in range(len(self.paths))]

    def kill(self):
        for process in self.processes:
            process.kill()
            process.join()


def _be_rank(log, variables, function, arguments):
    os.environ.update(variables)
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    function(*arguments)


def script(name, *arguments):
    sys.argv = [name, *map(str, arguments)]
    runpy.run_path(str(CHECKOUT / "payloads" / name), run_name="__main__")


def idx(shape, values):
    return struct.pack(f">I{len(shape)}I", 0x800 + len(shape), *shape) + bytes(values)


def tiny_mnist():
    """The four files' unpacked contents: 40 and 20 images of 4 x 4 pixels, each filled with its own number."""
    files = {}
    for prefix, numbers in (("train", range(40)), ("t10k", range(40, 60))):
        pixels = [number for number in numbers for _ in range(16)]
        files[f"{prefix}-images-idx3-ubyte"] = idx((len(numbers), 4, 4), pixels)
        files[f"{prefix}-labels-idx1-ubyte"] = idx((len(numbers),), [number % 2 for number in numbers])
    return files


def write_gzipped(folder, files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / f"{name}.gz").write_bytes(gzip.compress(content))
    return folder

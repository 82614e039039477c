"""The command lines of the launchers that start all ranks from node 0."""

from __future__ import annotations

import ipaddress
import os
import shutil

from ...protocol import Json, LaunchRequest

_PACKAGES = {
    "deepspeed": "`pip install deepspeed`",
    "pdsh": "the package pdsh",
    "mpirun": "Open MPI (the package openmpi-bin) or MPICH",
    "horovodrun": "`pip install horovod`",
}


def starter(request: LaunchRequest, search_path: str) -> str:
    """The launcher that starts the ranks. Kubeflow's DeepSpeed image has Open MPI in place of pdsh."""
    needs_pdsh = request.launcher == "deepspeed" and request.nodes > 1
    if needs_pdsh and not shutil.which("pdsh", path=search_path) and shutil.which("mpirun", path=search_path):
        return "mpirun"
    return request.launcher


def lacking(request: LaunchRequest, search_path: str) -> dict[str, str]:
    """Each missing program, with what provides it."""
    needed = ["horovodrun" if request.launcher == "horovod" else request.launcher]
    if request.nodes > 1 and starter(request, search_path) == "deepspeed":
        needed.append("pdsh")
    return {name: _PACKAGES[name] for name in needed if not shutil.which(name, path=search_path)}


def hostfile(peers: list[Json]) -> str:
    return "".join(f"{peer['address']} slots={peer['procs']}\n" for peer in peers)


def command(launcher: str, peers: list[Json], hostfile_path: str, port: int, interface: str | None) -> list[str]:
    """To be followed by the command of a rank."""
    size = str(sum(peer["procs"] for peer in peers))
    hosts = ",".join(f"{peer['address']}:{peer['procs']}" for peer in peers)
    if launcher == "deepspeed":
        meeting = [f"--master_addr={peers[0]['address']}", f"--master_port={port}"]
        plain = ["--no_ssh_check", "--no_python", "--no_local_rank"]
        return ["deepspeed", f"--hostfile={hostfile_path}", *meeting, *plain]
    if launcher == "mpirun":
        return ["mpirun", "-np", size, "--host", hosts, "--bind-to", "none"]
    # Named, the interface spares Horovod its own search, which fails where hosts call theirs differently.
    named = ["--network-interface", interface] if interface else []
    return ["horovodrun", "-np", size, "-H", hosts, "--disable-cache", "--start-timeout", "300", *named]


def _common_network(peers: list[Json]) -> str:
    addresses = [ipaddress.ip_address(peer["address"]) for peer in peers]
    network = ipaddress.ip_network(addresses[0]).supernet(2)
    while network.prefixlen > 1 and not all(address in network for address in addresses):
        network = network.supernet()
    return str(network)


def variables(peers: list[Json], interface: str | None) -> dict[str, str]:
    """Open MPI passes its settings on to all nodes, so it gets a network. The others get this node's interface."""
    by_network = ("OMPI_MCA_btl_tcp_if_include", "OMPI_MCA_oob_tcp_if_include", "PRTE_MCA_oob_tcp_if_include")
    by_name = ("HOROVOD_GLOO_IFACE", "HYDRA_IFACE", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "FI_TCP_IFACE")
    # UCX would pick Docker's bridge. But naming an interface also keeps it from InfiniBand.
    ucx = [] if os.path.exists("/dev/infiniband") else ["UCX_NET_DEVICES"]
    as_root = ("OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM") if os.getuid() == 0 else ()
    return {
        **dict.fromkeys(by_network, _common_network(peers)),
        **(dict.fromkeys([*by_name, *ucx], interface) if interface else {}),
        **dict.fromkeys(as_root, "1"),
        "PDSH_RCMD_TYPE": "ssh",
    }


def rank_command(request: LaunchRequest, local_rank: int) -> list[str]:
    if request.command:
        return [*request.command, *request.args]
    entry = ["-m", request.module] if request.module else ["--", str(request.script)]
    own = [f"--local_rank={local_rank}"] * (request.launcher == "deepspeed")
    return [request.python, "-u", *entry, *own, *request.args]

"""Judges what node/provision/examination.py has seen on one machine."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping

from ...node.errors import listing, size
from ...node.protocol import Json
from ...runs.run import Run
from .findings import HERE, Finding, Place

_FULL = 256 << 20
# CUDA's libraries alone are several GiB, in a virtualenv and in an image.
_TIGHT = 10 << 30
_SMALL_SHM = 512 << 20
_CLOCK_OFF, _CLOCK_FAR_OFF = 2, 300
_SET_THE_CLOCK = "Turn on time synchronisation there: `sudo timedatectl set-ntp true`, or chrony with a local server."
_CUDA_REMEDIES = {
    802: "On a machine with NVSwitch, start nvidia-fabricmanager, in the driver's version.",
    803: "The kernel's module and the driver's libraries differ: reboot.",
}


def gpus(place: Place, seen: Json) -> Iterator[Finding]:
    names: list[str] = seen["names"]
    complaint, cuda = seen["complaint"], seen["cuda"]
    if complaint:
        yield place.problem("drivers", *complaint)
    elif not names and seen["cards"]:
        message = f"It has {seen['cards']} NVIDIA card(s) but no nvidia-smi, so jobs would train on the CPU."
        yield place.warning("drivers", message, "Install NVIDIA's driver. trainup never does.")
    elif not names:
        yield place.ok("drivers", "no GPU")
    else:
        kinds = " + ".join(f"{count} x {name}" for name, count in Counter(names).items())
        yield place.ok("drivers", f"{kinds} with driver {seen['driver']}")
        if isinstance(cuda, str):
            remedy = "Install the driver's libcuda.so.1, or run `sudo ldconfig`."
            yield place.warning("drivers", f"nvidia-smi works, but CUDA could not be tried: {cuda}", remedy)
        elif cuda:
            remedy = _CUDA_REMEDIES.get(cuda, "Reboot, or reload the module nvidia_uvm. `dmesg` may say more.")
            yield place.problem("drivers", f"nvidia-smi works, but CUDA does not start (error {cuda}).", remedy)


def torch(place: Place, python: str, seen: Json, runs: Mapping[str, Run], *, has_gpus: bool) -> Iterator[Finding]:
    """`up` has its own words for a Python that is not there."""
    if not seen["found"]:
        return
    if not seen["version"]:
        word = place.problem if any(not run.command for run in runs.values()) else place.warning
        yield word("torch", f"{python} has no torch.", "Install torch for it, or name another Python.")
    elif has_gpus and seen["version"].endswith("+cpu"):
        message = f"torch {seen['version']} cannot use this machine's GPUs."
        yield place.warning("torch", message, "Install a build for CUDA.")
    else:
        yield place.ok("torch", f"torch {seen['version']}")


def disk(place: Place, seen: Json, setting: str | None) -> Finding:
    """Without a `setting` the folder is Docker's, and not for the user to write to."""
    path, remedy = seen["path"], f"Make room, or move {setting or 'the data-root of Docker'} to another disk."
    if setting and not seen["writable"]:
        return place.problem("disk", f"{path} cannot be written to.", f"Mend its permissions, or change {setting}.")
    if seen["free"] < _TIGHT:
        word = place.problem if seen["free"] < _FULL else place.warning
        return word("disk", f"Only {size(seen['free'])} are free for {path}.", remedy)
    return place.ok("disk", f"{size(seen['free'])} free" + ("" if setting else " for Docker"))


def shm(place: Place, free: int) -> Finding:
    if free < _SMALL_SHM:
        remedy = "Enlarge it: `sudo mount -o remount,size=16G /dev/shm`, or --shm-size if this is a container."
        return place.warning("shm", f"/dev/shm has {size(free)} free, too little for DataLoader workers.", remedy)
    return place.ok("shm", f"{size(free)} shm")


def docker(place: Place, seen: Json, *, has_gpus: bool) -> Iterator[Finding]:
    if seen["complaint"]:
        yield place.problem("docker", *seen["complaint"])
    elif seen["version"]:
        yield place.ok("docker", f"Docker {seen['version']}")
        yield disk(place, seen["room"], None)
    else:
        yield place.ok("docker", f"Docker is for `up` to {'start' if seen['installed'] else 'install'}")
    if has_gpus and not seen["toolkit"]:
        yield place.ok("docker", "NVIDIA's toolkit is for `up` to install")


def clocks(offsets: Mapping[str, tuple[float, float]]) -> Iterator[Finding]:
    """Each host's clock less ours, and how far that may be out. The majority is right, and on a tie we are."""
    every = {HERE: (0.0, 0.0), **offsets}
    values = [offset for offset, _ in every.values()]
    right = min(statistics.median_low(values), statistics.median_high(values), key=abs)
    for name, (offset, doubt) in every.items():
        yield from clock(Place(name), offset - right, doubt)


def clock(place: Place, ahead: float, doubt: float) -> Iterator[Finding]:
    if abs(ahead) - doubt > _CLOCK_OFF:
        far = abs(ahead) - doubt > _CLOCK_FAR_OFF
        harm = "Certificates and apt's lists may be refused." if far else "The first rank to fail may be misjudged."
        message = f"Its clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} the others. {harm}"
        yield (place.problem if far else place.warning)("clock", message, _SET_THE_CLOCK)
    elif place.name != HERE:
        yield place.ok("clock", "clock")


def differences(check: str, what: str, values: Mapping[str, str | None], remedy: str) -> Iterator[Finding]:
    """A warning for each host that is not as most are."""
    known = {name: value for name, value in values.items() if value}
    for usual, _ in Counter(known.values()).most_common(1):
        most = listing(name for name, value in known.items() if value == usual)
        for name, value in known.items():
            if value != usual:
                yield Place(name).warning(check, f"Its {what} is {value}, but it is {usual} on {most}.", remedy)

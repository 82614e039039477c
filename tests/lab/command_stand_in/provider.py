"""command:remote:Command. Any input that is not implemented here is refused."""

import asyncio
import logging
import secrets
import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

from pulumi.provider.experimental import provider as api
from pulumi.provider.experimental import server
from pulumi.provider.experimental.property_value import PropertyValue
from pulumi.runtime.rpc import UNKNOWN

from . import dial

TYPE = "command:remote:Command"
_TEXT, _NUMBER = str, (int, float)
_HOP = {
    **dict.fromkeys(["host", "user", "password", "hostKey", "agentSocketPath"], _TEXT),
    **dict.fromkeys(["privateKey", "privateKeyPassword"], _TEXT),
    **dict.fromkeys(["port", "dialErrorLimit", "perDialTimeout"], _NUMBER),
}
_INPUTS = {
    **dict.fromkeys(["create", "update", "delete", "stdin", "logging"], _TEXT),
    "addPreviousOutputInEnv": bool,
    "triggers": list,
    "connection": {**_HOP, "proxy": _HOP},
}
_OUTPUTS = "stdout", "stderr"
_WORKERS = ThreadPoolExecutor(1024)


def plain(value):
    if isinstance(value, PropertyValue):
        return plain(value.value)
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items() if plain(each) is not None}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    return value


def _validate(values, kinds, prefix=""):
    for key, value in values.items():
        if key not in kinds:
            yield prefix + key, "the stand-in does not implement this input"
        elif value == UNKNOWN:
            continue
        elif isinstance(kinds[key], dict):
            yield from _validate(value, kinds[key], f"{prefix}{key}.")
            if "host" not in value:
                yield f"{prefix}{key}.host", "is required"
        elif not isinstance(value, kinds[key]):
            yield prefix + key, "has the wrong type"


async def _run(properties, *scripts):
    """Run the first of those scripts that is set, if any is, and return the new outputs."""
    values = plain(properties)
    script = next((values[name] for name in scripts if name in values), None)
    if script is None:
        return {}
    streams = await asyncio.get_running_loop().run_in_executor(
        _WORKERS, dial.run, values["connection"], script, values.get("stdin", "")
    )
    # Not secret, whatever went in: only additional_secret_outputs makes them so.
    return dict(zip(_OUTPUTS, map(PropertyValue, streams), strict=True))


class CommandProvider(api.Provider):
    async def configure(self, request):
        return api.ConfigureResponse(accept_secrets=True, supports_preview=True)

    async def check(self, request):
        values = plain(request.new_inputs)
        problems = list(_validate(values, _INPUTS))
        if request.type.split("$")[-1] != TYPE:
            problems.append(("", f"the stand-in implements only {TYPE}"))
        if "connection" not in values:
            problems.append(("connection", "is required"))
        for key, only in (("logging", "none"), ("addPreviousOutputInEnv", False)):
            if values.get(key) != only:
                problems.append((key, f"the stand-in implements only {only!r}"))
        failures = [api.CheckFailure(*problem) for problem in problems]
        return api.CheckResponse(request.new_inputs, failures)

    async def diff(self, request):
        old, new = plain(request.old_state), plain(request.new_inputs)
        changed = [key for key in _INPUTS if old.get(key) != new.get(key)]
        paths = [key for key in changed if key != "triggers"]
        if "triggers" in changed:
            before, after = old.get("triggers"), new.get("triggers")
            if isinstance(before, list) and isinstance(after, list):
                places = range(max(len(before), len(after)))
                paths += [f"triggers[{i}]" for i in places if before[i : i + 1] != after[i : i + 1]]
            else:
                paths.append("triggers")
        # Never a replacement: that comes from the SDK's replace_on_changes alone.
        update = api.PropertyDiff(api.PropertyDiffKind.UPDATE, False)
        return api.DiffResponse(bool(paths), detailed_diff=dict.fromkeys(paths, update))

    async def create(self, request):
        if request.preview:
            return api.CreateResponse("", {**request.properties, **_unknown_outputs()})
        outputs = {name: PropertyValue("") for name in _OUTPUTS}
        outputs |= await _run(request.properties, "create")
        return api.CreateResponse(secrets.token_hex(8), {**request.properties, **outputs})

    async def update(self, request):
        if request.preview:
            return api.UpdateResponse({**request.news, **_unknown_outputs()})
        outputs = {name: PropertyValue(plain(request.olds[name])) for name in _OUTPUTS}
        outputs |= await _run(request.news, "update", "create")
        return api.UpdateResponse({**request.news, **outputs})

    async def delete(self, request):
        await _run(request.properties, "delete")


def _unknown_outputs():
    return {name: PropertyValue(UNKNOWN) for name in _OUTPUTS}


if __name__ == "__main__":
    logging.getLogger("paramiko").setLevel(logging.CRITICAL + 1)
    sys.tracebacklimit = 0  # The SDK would add one to every error.
    server.main(sys.argv[1:], "1.2.1", CommandProvider())

"""docker:index/image:Image, built with BuildKit. Any input that is not implemented here is refused."""

import asyncio
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import grpc
from pulumi.provider.experimental import provider as api
from pulumi.provider.experimental import server
from pulumi.provider.experimental.property_value import PropertyValue
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc
from pulumi.runtime.rpc import UNKNOWN

from ..command_stand_in.provider import plain

TYPE = "docker:index/image:Image"
_CLIENT = "/usr/bin/docker"
_REQUIRED = {"context": str, "dockerfile": str, "platform": str, "builderVersion": str}
_BUILD = {**_REQUIRED, "args": dict, "target": str, "network": str}
_INPUTS = {"imageName": str, "skipPush": bool, "buildOnPreview": bool, "build": dict}
_NOT_IMPLEMENTED = "the stand-in does not implement this"


def _validate(values):
    build = values.get("build", {})
    for prefix, given, kinds in (("", values, _INPUTS), ("build.", build, _BUILD)):
        for key, value in given.items():
            if not isinstance(value, kinds.get(key, ())) or value == UNKNOWN:
                yield prefix + key, _NOT_IMPLEMENTED
    yield from ((f"build.{key}", f"{_NOT_IMPLEMENTED} input's default") for key in _REQUIRED if key not in build)
    if values.get("buildOnPreview"):
        yield "buildOnPreview", _NOT_IMPLEMENTED
    if build.get("builderVersion") != "BuilderBuildKit":
        yield "build.builderVersion", _NOT_IMPLEMENTED
    context, dockerfile = (Path(build.get(key, "")) for key in ("context", "dockerfile"))
    if not (context.is_absolute() and dockerfile.is_relative_to(context)):
        yield "build.dockerfile", f"{_NOT_IMPLEMENTED}: a relative path, or one outside the context"
    if (context / ".dockerignore").exists() or Path(f"{dockerfile}.dockerignore").exists():
        yield "build.context", f"{_NOT_IMPLEMENTED}: .dockerignore"


def _context_digest(context: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(context.rglob("*")):
        if not path.exists():
            raise RuntimeError(f"unable to hash build context: could not evaluate symlink at {path}")
        if path.is_symlink() or path.is_file():
            digest.update(f"{path.relative_to(context)}{path.lstat().st_mode}".encode())
            digest.update(os.fsencode(path.resolve()) if path.is_symlink() else path.read_bytes())
    return digest.hexdigest()


def _client_config() -> str:
    """Unlike Docker's client, the provider ignores `proxies`, and looks for a store even where `auths` has logins."""
    file = Path(os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker", "config.json")
    config = json.loads(file.read_text()) if file.exists() else {}
    config.pop("proxies", None)
    usual = "pass" if shutil.which("pass") else "secretservice"
    if not config.get("credsStore") and shutil.which(f"docker-credential-{usual}"):
        config["credsStore"] = usual
    if store := config.get("credsStore"):
        listing = subprocess.run([f"docker-credential-{store}", "list"], input="", capture_output=True, text=True)
        if listing.returncode:
            raise RuntimeError(f"error listing credentials - err: exit status 1, out: `{listing.stdout.strip()}`")
    return json.dumps(config)


class DockerProvider(api.Provider):
    def __init__(self, engine_address):
        self._engine = engine_pb2_grpc.EngineStub(grpc.insecure_channel(engine_address))

    async def configure(self, request):
        settings = plain(request.args)
        if unknown := settings.keys() - {"host", "version"}:
            raise RuntimeError(f"{_NOT_IMPLEMENTED}: {', '.join(sorted(unknown))}")
        # Docker's contexts count for nothing.
        host = settings.get("host") or os.environ.get("DOCKER_HOST") or "unix:///var/run/docker.sock"
        self._docker = [_CLIENT, "--host", host]
        if not host.startswith("ssh://") and subprocess.run([*self._docker, "version"], capture_output=True).returncode:
            raise RuntimeError("failed to connect to any docker daemon")
        return api.ConfigureResponse(accept_secrets=False, supports_preview=True)

    async def check(self, request):
        values = plain(request.new_inputs)
        problems = [("", f"{_NOT_IMPLEMENTED} type")] if request.type.split("$")[-1] != TYPE else [*_validate(values)]
        if problems:
            return api.CheckResponse(request.new_inputs, [api.CheckFailure(*problem) for problem in problems])
        build = values["build"]
        if not os.path.exists(build["dockerfile"]):
            raise RuntimeError(f"expected a relative Dockerfile path; got {build['dockerfile']} instead")
        if not values.get("skipPush") and not re.match(r"(localhost|[^/]*[.:][^/]*)/", values["imageName"]):
            raise RuntimeError("This resource requires all image names to be fully qualified.")
        digest = PropertyValue(_context_digest(Path(build["context"])))
        checked = PropertyValue({**request.new_inputs["build"].value, "contextDigest": digest})
        return api.CheckResponse({**request.new_inputs, "build": checked})

    async def diff(self, request):
        old, new = plain(request.old_state)["checked"], plain(request.new_inputs)
        update = api.PropertyDiff(api.PropertyDiffKind.UPDATE, False)
        changed = {key: update for key in _INPUTS if old.get(key) != new.get(key)}
        return api.DiffResponse(bool(changed), detailed_diff=changed)

    async def create(self, request):
        outputs = await self._outputs(request.urn, request.properties, request.preview)
        return api.CreateResponse("" if request.preview else plain(request.properties)["imageName"], outputs)

    async def update(self, request):
        return api.UpdateResponse(await self._outputs(request.urn, request.news, request.preview))

    async def delete(self, request):
        """The image stays, on the engine and in the registry."""

    async def _outputs(self, urn, inputs, preview):
        if preview:
            return inputs
        digest = await asyncio.to_thread(self._build, urn, plain(inputs))
        return {"imageName": inputs["imageName"], "repoDigest": PropertyValue(digest), "checked": PropertyValue(inputs)}

    def _build(self, urn, values) -> str:
        build, name = values["build"], values["imageName"]
        options = [f"--{key}={build[key]}" for key in ("platform", "target", "network") if key in build]
        options += [f"--build-arg={key}={value}" for key, value in build.get("args", {}).items()]
        options += [f"--file={os.path.relpath(build['dockerfile'], build['context'])}", f"--tag={name}"]
        # As one archive, and with no secret mounts and no SSH agent.
        pack = ["tar", "--owner=0", "--group=0", "-C", build["context"], "-c", "."]
        with subprocess.Popen(pack, stdout=subprocess.PIPE) as tar:
            self._run(urn, ["build", "--progress=plain", *options, "-"], "build", tar.stdout)
        if values.get("skipPush"):
            return subprocess.check_output([*self._docker, "inspect", "-f{{.Id}}", name], text=True).strip()
        pushed = self._run(urn, ["push", name], "push")
        return f"{name.rpartition(':')[0]}@{re.search(r'digest: (sha256:.{64})', pushed)[1]}"

    def _run(self, urn, words, what, stdin=subprocess.DEVNULL) -> str:
        """The steps' output is only a passing status. The error holds Docker's last line and no more."""
        pipes = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        line = ""
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            Path(folder, "config.json").write_text(_client_config())
            variables = os.environ | {"DOCKER_BUILDKIT": "1", "DOCKER_CONFIG": folder}
            with subprocess.Popen([*self._docker, *words], env=variables, errors="replace", **pipes) as process:
                for line in process.stdout:
                    if status := re.match(r"#\d+ (?!sha256:|DONE)(?:\d+\.\d+ )?(.+)", line):
                        note = engine_pb2.LogRequest(severity="INFO", message=status[1], urn=urn, ephemeral=True)
                        self._engine.Log(note)
        if process.returncode:
            raise RuntimeError(f"error reading {what} output: {line.strip()}")
        return line


if __name__ == "__main__":
    sys.tracebacklimit = 0  # The SDK would add one to every error.
    server.main(sys.argv[1:], "5.2.0", DockerProvider(sys.argv[-1]))

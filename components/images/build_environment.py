"""What `docker build` takes from this machine by itself, and pulumi-docker does not: its logins and proxies."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import unquote

from ..folders import cache_folder, scratch
from .access import Access, own_docker_config

PROXIES = "TRAINUP_BUILD_PROXIES"
# With no credsStore, the provider takes any well-known helper on PATH for one, and fails if that is not set up.
_EMPTY_STORE = """\
#!/bin/sh
[ "$1" = list ] && echo '{}' && exit
echo credentials not found in native keychain
exit 1
"""


def proxies(engine: str, args: Iterable[str]) -> dict[str, str]:
    """Build arguments for those proxy settings that the image's own `args` leave open.

    BuildKit takes their names in any case, and gives the steps both usual spellings. Spelt like Http_Proxy they match
    no ARG of a Dockerfile, which would put them into the image's history and the steps' cache keys.
    """
    by_engine = own_docker_config().get("proxies") or {}
    written = by_engine.get(engine, by_engine.get("default"))
    found = {}
    if written is not None:
        found = {f"{kind}_proxy": written.get(f"{kind}Proxy") for kind in ("http", "https", "ftp", "all", "no")}
    elif sys.platform == "linux" and engine.startswith("unix://"):
        # The steps use this machine's network.
        names = ("http_proxy", "https_proxy", "no_proxy")
        found = {name: os.environ.get(name) or os.environ.get(name.upper()) for name in names}
    own = {name.lower() for name in args}
    return {name.title(): value for name, value in found.items() if value and name not in own}


def passwords(proxies: Mapping[str, str]) -> list[str]:
    """What must be masked in a build's output."""
    logins = (url.rpartition("@")[0].split("://", 1)[-1] for url in proxies.values())
    written = [login.split(":", 1)[-1] for login in logins if login]
    return list(filter(None, [*written, *map(unquote, written)]))


@contextmanager
def variables(
    access: Access, registries: Iterable[str], engine: str, proxies: Mapping[str, str]
) -> Iterator[dict[str, str]]:
    # The helper is not with the logins, since /dev/shm may forbid programs.
    with scratch(cache_folder()) as folder, access.environment(registries, default_store="trainup") as found:
        (helper := folder / "docker-credential-trainup").write_text(_EMPTY_STORE)
        helper.chmod(0o700)
        path = os.pathsep.join([*os.get_exec_path(), str(folder)])
        yield {**found, "PATH": path, "DOCKER_HOST": engine, PROXIES: json.dumps(proxies)}

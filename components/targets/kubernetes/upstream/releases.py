"""The supported releases, each pinned to a commit and to a digest of its source files."""

from dataclasses import dataclass
from functools import partial


@dataclass(frozen=True)
class Source:
    """A folder of a GitHub repository, or one file of it."""

    repository: str
    path: str
    commit: str
    # For a folder, the SHA-256 of `sha256sum`'s lines for its files in the order of their paths.
    # GitHub does not promise that an archive's own bytes stay the same.
    sha256: str

    def url(self, proxy: str | None, *, as_archive: bool) -> str:
        archive = f"https://github.com/{self.repository}/archive/{self.commit}.tar.gz"
        file = f"https://raw.githubusercontent.com/{self.repository}/{self.commit}/{self.path}"
        return (f"{proxy.rstrip('/')}/" if proxy else "") + (archive if as_archive else file)


@dataclass(frozen=True)
class Manifest:
    file_name: str
    source: Source
    # The end of an image name that this release alone has, to tell a wrong file in a folder.
    telltale: str
    # The kustomization to build; none where the source is the manifest itself.
    overlay: str | None = None
    jobset: Source | None = None


_trainer = partial(Source, "kubeflow/trainer", "manifests")
_jobset = partial(Source, "kubernetes-sigs/jobset", "config")

_TRAINER_SOURCES = {
    "v2.1.0": (
        _trainer(
            "73c9bece741ce17d2124abda3ec6bfcf5b5b8e87",
            "303a36981b37149caa7a15e7274fa984ddaaf14ef783952ce68bea9d1a68613e",
        ),
        _jobset(
            "da72d32bb0060354aa04b1a5868f3b363b088446",  # v0.10.1
            "454730ac6aa7c6ac2ad94b546a5edfb7894d00fbb6f348627e1170e2a4a29b90",
        ),
    ),
    "v2.3.0": (
        _trainer(
            "658725bdae5c7e3a0854d93ac6ff492e109a22ab",
            "80ea021fc9860276fb797c112bebf6dbbe8590b14978a9ec22aeaecbca0291c9",
        ),
        _jobset(
            "f22e565ac3cc3265c7c45ef67ecffdc689af5d77",  # v0.12.0
            "ae39581aacbb4ad7ae944110581b05b4e46d25a2dabbec89d43cf4a3575dbed8",
        ),
    ),
}

TRAINER = {
    version: Manifest(
        f"trainer-manager-{version}.yaml",
        source,
        f"/trainer-controller-manager:{version}",
        "manifests/overlays/manager",
        jobset,
    )
    for version, (source, jobset) in _TRAINER_SOURCES.items()
}

RUNTIMES = {
    version: Manifest(
        f"trainer-runtimes-{version}.yaml",
        source,
        f"/torchtune-trainer:{version}",
        "manifests/overlays/runtimes",
    )
    for version, (source, _) in _TRAINER_SOURCES.items()
}

# Of any supported version.
STOCK_RUNTIMES = {
    *(f"{name}-distributed" for name in ("deepspeed", "jax", "mlx", "torch", "xgboost")),
    *(f"torchtune-{model}" for model in ("llama3.2-1b", "llama3.2-3b", "qwen2.5-1.5b")),
}

OPERATOR = {
    "v1.8.0": Manifest(
        "training-operator-v1.8.0.yaml",
        _trainer(
            "f8687ca7fd947e6ebd52dde4dfeefdf006e7b239",
            "98de819b5667be2e2976a20760e5efaacd9a8f8b0a2897f5b6f37c3651745448",
        ),
        "/training-operator:v1-9e52eb7",
        "manifests/overlays/standalone",
    )
}

VOLCANO = {
    "v1.13.1": Manifest(
        "volcano-v1.13.1.yaml",
        Source(
            "volcano-sh/volcano",
            "installer/volcano-development.yaml",
            "0c6f3bf706ad6790b1e806ef5e65c2ffdb3418ba",
            "6d7e5f16a9cab73d0573717a0e31abeba0c6c6af881336f4442a8731a38b215f",
        ),
        "/vc-scheduler:v1.13.1",
    )
}

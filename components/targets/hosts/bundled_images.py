"""Images of a loaded bundle that no mirror covers: each host gets them over SSH, before a run is staged."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...images.bundled import BundledImage
from ...images.mirrors import rewrite
from ...machines import errors, loading
from ...machines.reach import Remote, on_each
from ...offline import LoadedBundle
from ...runs.run import Run
from ...spec.problems import refusal, refuse_any
from .orders import source_image


def attach(runs: Mapping[str, Run], bundle: LoadedBundle, mirrors: Mapping[str, str]) -> dict[str, Run]:
    def attached(run: Run) -> Run:
        image = source_image(run)
        if run.build or rewrite(image, mirrors) != image:
            return run
        return replace(run, bundled=BundledImage.find(bundle, image))

    return {name: attached(run) for name, run in runs.items()}


def load(run: Run, hosts: Sequence[Remote], say: Callable[[str], None]) -> None:
    image = run.bundled
    assert image

    def ensure(host: Remote) -> None:
        architecture = host.call("bundle-needs")["system"].rpartition("/")[2]
        architecture = {"x86_64": "amd64", "aarch64": "arm64"}.get(architecture, architecture)
        content = image.content(architecture)
        if run.image_digest not in (None, content, image.digest):
            message = f"the earlier stack ran {run.image_digest}, and the bundle has {image.digest}."
            raise refusal(f"jobs.{run.name}.image", message, "Run the earlier stack from this bundle first.")
        if loading.content_on(host, image.local_name) != content:
            say(f"{image.source}: loading it from the bundle onto {host.name} over SSH.")
            loading.ensure(host, image.local_name, content, partial(image.stream, architecture))

    refuse_any(errors.problems(on_each(hosts, ensure)))

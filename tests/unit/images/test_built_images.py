"""From `trainup:images` to a run: names, ids, contexts and Dockerfiles. Nothing here builds."""

import json
import os

import pytest
from pydantic import SecretStr

from trainup.images import recipes
from trainup.project.config import StackConfig
from trainup.project.files import Project
from trainup.runs.releases import Release
from trainup.spec.problems import Refusal
from trainup.targets import profile
from trainup.targets.preparation import prepare

HOSTS = {"kind": "hosts", "runtime": "docker", "hosts": {"a": {"address": "192.0.2.11"}}}
RECIPE = {"base": "pytorch/pytorch:2.7.1", "pip": ["deepspeed"], "ssh": True}
MIRRORS = {"docker.io": "registry.example.com:2443"}


@pytest.fixture
def stack(tmp_path):
    def prepared(image, *, name="mine", job="mine", target=HOSTS, **more):
        config = {"target": target, "images": {name: image}, "jobs": {"j": {"command": "true", "image": job}}}
        return prepare("p", "s", tmp_path, config | more)

    return prepared


@pytest.fixture
def run(stack):
    return lambda image, **options: stack(image, **options).runs["j"]


@pytest.fixture
def write(tmp_path):
    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())

    return write


def test_a_recipes_hash_and_its_runs_id_are_fixed_for_good(run):
    found = run(RECIPE)
    assert (found.job.image, found.id) == ("trainup.internal/mine:b470df9f948a93e2", "1b5509fc2665")


@pytest.mark.parametrize(
    "change",
    [{"base": "a:1"}, {"pip": ["a"]}, {"apt": ["git"]}, {"ssh": False}, {"platform": "linux/arm64"}, {"revision": 2}],
)
def test_what_is_built_changes_the_run(run, change):
    assert run(RECIPE | change).id != run(RECIPE).id


def test_where_things_are_changes_neither_the_run_nor_its_release(run):
    elsewhere = {"registry": "registry.example.com/team", "mirrors": {"pipIndex": "https://a:b@pypi.example.com/"}}
    here, there = run(RECIPE), run(RECIPE | elsewhere, mirrors=MIRRORS, target={"kind": "kubernetes"})
    assert there.job.image == f"registry.example.com/team/mine:{here.build.tag}"
    assert Release.now(here) == Release.now(there)


def test_a_job_with_a_published_image_keeps_its_id(run, tmp_path):
    without = prepare("p", "s", tmp_path, {"target": HOSTS, "jobs": {"j": {"command": "true", "image": "a/b:1"}}})
    assert run(RECIPE, job="a/b:1").id == without.runs["j"].id


@pytest.mark.parametrize(
    ("mirrors", "place"),
    [
        (MIRRORS, None),
        ({"trainup.internal": "registry.example.com/built"}, "registry.example.com/built"),
        ({"*": "registry.example.com"}, "registry.example.com"),
    ],
)
def test_mirrors_can_say_where_it_is_pushed(run, mirrors, place):
    build = run(RECIPE).build
    assert build.in_registry(mirrors) == (place and f"{place}/{build.identity}")


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("a b==1.0, c[x,y]>=2,<3 d==1.*", ["a", "b==1.0", "c[x,y]>=2,<3", "d==1.*"]),
        ("a >= 1\r\n# note\nb  # why\nc; os_name == 'posix' or 1\n", ["a >= 1", "b", "c; os_name == 'posix' or 1"]),
        ("a @ https://example.com/a.whl b", ["a @ https://example.com/a.whl", "b"]),
    ],
)
def test_requirements_in_one_string_are_split_as_people_mean_them(run, written, expected):
    assert list(run({"base": "a", "pip": written}).build.image.pip) == expected


def test_a_recipes_words_reach_pip_as_they_are_and_its_logins_no_dockerfile(stack):
    odd = 'a; x == "$(id) `id` \\"'
    mirrors = {
        "pipIndex": SecretStr("http://ann:p%40ss@pypi.example.com:81/simple"),
        "pipExtraIndexes": ["https://bob:two%20words@more.example.com/"],
        "apt": "https://cat:apt%2Fword@apt.example.com/ubuntu",
    }
    prepared = stack(RECIPE | {"pip": [odd], "mirrors": mirrors}, mirrors=MIRRORS)
    build, shown = prepared.runs["j"].build, prepared.render()
    files = recipes.files(build.image.mirrors, None)

    assert "#   FROM registry.example.com:2443/pytorch/pytorch:2.7.1\n" in shown
    assert json.loads(shown.splitlines()[-1].split(" ", 5)[-1])[2:] == [odd]
    assert "example.com/" not in shown
    assert files["netrc"] == "machine pypi.example.com login ann password p@ss\n"
    assert files["indexes.txt"].splitlines() == [
        "--index-url http://pypi.example.com:81/simple",
        "--trusted-host pypi.example.com:81",
        "--extra-index-url https://bob:two%20words@more.example.com/",
    ]
    assert "deb https://cat:apt%252Fword@apt.example.com/ubuntu @CODENAME@-security main" in files["ubuntu.list"]
    assert {"p@ss", "p%40ss", "two words", "apt/word"} <= set(recipes.secrets(build.image.mirrors))


def test_a_secret_mirror_need_not_be_decrypted_to_be_rendered(run, write, tmp_path):
    mirrors = {"pipIndex": {"secure": "v1:a"}, "apt": {"secure": "v1:b"}}
    config = {"config": {"trainup:images": {"mine": RECIPE | {"mirrors": mirrors}}}}
    write({"Pulumi.yaml": "name: p", "Pulumi.s.yaml": json.dumps(config)})
    assert run(StackConfig(Project.around(tmp_path), "s").from_files()["images"]["mine"]).id == run(RECIPE).id


def test_a_recipe_takes_the_hosts_pip_index_but_not_their_apt_mirror(run):
    packages = {"pipIndex": "https://pypi.example.com/", "apt": "https://apt.example.com/"}
    mirrors = run(RECIPE, target=HOSTS | {"packages": packages}).build.image.mirrors
    assert (mirrors.pip_index, mirrors.apt) == ("https://pypi.example.com/", ())


DOCKERFILE = """\
# syntax=docker/dockerfile:1
ARG CUDA="12.8" TOOLS
ARG BASE=nvidia/cuda:${CUDA}-devel
from --platform=$BUILDPLATFORM \\
  # a comment in the middle
  ${TOOLS:-golang:1} as Tools
RUN <<END
from os import path
END
FROM ghcr.io/a/b:$TARGETARCH AS other
FROM scratch
FROM $BASE
COPY --chown=1 --from=tools /a /a
COPY --from=0 /a /a
COPY --from=busybox /bin/sh /sh
RUN --mount=type=bind,from=alpine:3,target=/m cp --from=nothing \\
  from x
FROM other
"""


@pytest.mark.parametrize("saved", [DOCKERFILE, "\ufeff" + DOCKERFILE.replace("\n", "\r\n")], ids=["unix", "windows"])
def test_every_image_that_a_dockerfile_pulls_goes_through_the_mirrors(run, write, saved):
    write({"docker/Dockerfile": saved})
    build = run({"context": "docker", "args": {"CUDA": "13.0"}}).build
    expected = DOCKERFILE
    for written, mirrored in {
        "docker/dockerfile:1": "docker/dockerfile:1",
        "${TOOLS:-golang:1}": "library/golang:1",
        "$BASE": "nvidia/cuda:13.0-devel",
        "busybox": "library/busybox",
        "alpine:3": "library/alpine:3",
    }.items():
        expected = expected.replace(written, f"registry.example.com:2443/{mirrored}")
    assert build.dockerfile(MIRRORS) == expected
    assert "ghcr.io/a/b:amd64" in build.bases
    assert len(build.bases) == 6


@pytest.mark.parametrize(
    ("ignore", "left"),
    [
        ("*.log", "a.py data/keep.txt data/x/b.log data/x/c.bin src/data"),
        ("**/*.log\n/data/x/", "a.py data/keep.txt src/data"),
        ("**.log\r\n./data\r\n", "a.py src/data"),
        ("data\n!data/keep.txt\n# a.py", "a.log a.py data/keep.txt src/data"),
        ("*\n!**/*.log", "a.log data/x/b.log"),
        ("*\n ! data \ndata/*/?.bin", "data/keep.txt data/x/b.log"),
        ("data/*\na.[^p]*", "a.py src/data"),
    ],
)
def test_dockerignore_is_read_as_docker_reads_it(run, write, ignore, left):
    files = ["a.py", "a.log", "data/keep.txt", "data/x/b.log", "data/x/c.bin", "src/data"]
    write({f"c/{name}": "" for name in files} | {"Dockerfile": "FROM a", "c/.dockerignore": ignore})
    entries = run({"dockerfile": "Dockerfile", "context": "c"}).build.context.entries
    assert [name for name, kind in entries.items() if kind != "folder"] == left.split()


def test_only_what_docker_would_get_changes_the_hash(run, write, tmp_path):
    write({"Dockerfile": "FROM a", "Dockerfile.dockerignore": "notes", ".dockerignore": "*", "a.py": "1"})
    tags = [run({"dockerfile": "Dockerfile"}).build.tag]

    def changed():
        tags.append(run({"dockerfile": "Dockerfile"}).build.tag)
        return tags[-1] != tags[-2]

    write({"notes": "", "Pulumi.prod.yaml": "", ".pulumi/state": "", "env/pyvenv.cfg": "", ".git/HEAD": ""})
    os.utime(tmp_path / "a.py", (1, 1))
    assert not changed()
    write({"a.py": "2"})
    assert changed()
    (tmp_path / "a.py").chmod(0o755)
    assert changed()
    write({"Dockerfile": "FROM b"})
    assert changed()


@pytest.mark.parametrize(
    ("image", "options", "said"),
    [
        ({}, {}, "images.mine: it has nothing to build from"),
        (RECIPE | {"dockerfile": "x"}, {}, "Keep one kind"),
        (RECIPE | {"pips": []}, {}, "Did you mean pip?"),
        (RECIPE | {"base": "A b"}, {}, "images.mine.base: 'A b' is not an image name"),
        (RECIPE | {"apt": ["git; id"]}, {}, "images.mine.apt[0]"),
        (RECIPE | {"pip": "a --index-url https://example.com"}, {}, "indexes go under mirrors"),
        (RECIPE | {"pip": ["git+https://hunter2@example.com/a"]}, {}, "history"),
        (RECIPE | {"registry": "team"}, {}, "images.mine.registry"),
        (RECIPE | {"mirrors": {"ca": "keys/id"}}, {}, "keys/id is not a certificate"),
        (RECIPE, {"name": "Mine", "job": "a/b"}, "images.Mine: Docker takes no such name"),
        ({}, {"images": {"mine": {"base": "other"}, "other": RECIPE}}, "cannot start from another"),
        (RECIPE, {"job": "mien"}, "Did you mean mine?"),
        (RECIPE, {"target": {"kind": "kubernetes"}}, "it has no registry, and kubernetes needs one"),
        ({"dockerfile": "nowhere"}, {}, "nowhere cannot be read"),
        ({"context": "nowhere"}, {}, "nowhere is not a folder"),
        ({"context": "keys"}, {}, "holds the private key id"),
        ({"context": "args"}, {}, "give its ARG a value"),
        ({"context": "args", "args": {"BASE": SecretStr("hunter2")}}, {}, "cannot be a secret"),
        ({"context": "args", "args": {"BASE": "https://a:hunter2@example.com"}}, {}, "history"),
    ],
)
def test_mistakes_are_named(stack, write, image, options, said):
    key = "-----BEGIN OPENSSH PRIVATE KEY-----\nhunter2"
    write({"keys/Dockerfile": "FROM a", "keys/id": key, "args/Dockerfile": "ARG BASE\nFROM $BASE"})
    with pytest.raises(Refusal) as refused:
        stack(image, **options)
    assert said in str(refused.value)
    assert "hunter2" not in str(refused.value)


def test_the_bases_are_what_a_mirror_must_hold(stack):
    prepared = stack(RECIPE, mirrors=MIRRORS)
    [need] = prepared.profile.images(prepared.runs)
    assert (need.pulled, need.path, need.jobs) == ("registry.example.com:2443/pytorch/pytorch:2.7.1", "images.mine", ())


def test_local_says_once_that_it_uses_none(stack):
    prepared = stack(RECIPE, target={"kind": "local"})
    assert list(profile.notices(prepared.stack.settings, prepared.profile.limits)) == [
        "Not used on local: image, images (jobs run in this machine's Python)."
    ]
    assert "images." not in prepared.render()

"""A job: what to train, the same on every target."""

import re
import shlex
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, SecretStr, model_validator

from .base import Count, Credential, Duration, Model, Name, Size, Text, listed, matching
from .kubernetes_job import JobSettings, millicores

ENTRY_POINTS = ("script", "module", "command")
MAX_NODES = 1024
MAX_PROCS = 1024


def _words(value: Any) -> Any:
    if isinstance(value, SecretStr):
        raise ValueError("cannot be a secret, since any user of a machine can list arguments. Pass it in env.")
    if not isinstance(value, str):
        return listed(value)
    if "\u00a0" in re.sub(r"""'[^']*'|"(?:[^"\\]|\\.)*\"""", "", value):
        raise ValueError("has a no-break space, as text from a web page does. Type a plain one, or quote the word.")
    try:
        # As in a shell, a backslash at the end of a line joins it to the next, except in single quotes.
        joined = re.sub(r"""('[^']*'|"(?:[^"\\]|\\.)*"|\\[^\r\n])|\\\r?\n""", r"\1", value, flags=re.DOTALL)
        return shlex.split(joined)
    except ValueError as error:
        raise ValueError(
            f"cannot be split into words: {str(error).lower()}. Mend the quoting, or write a list."
        ) from None


def _procs(value: Any) -> int | Literal["auto"]:
    if value == "auto":
        return "auto"
    if not re.fullmatch(r"[0-9]{1,9}", str(value)) or not 1 <= int(value) <= MAX_PROCS:
        raise ValueError(f"must be a whole number from 1 to {MAX_PROCS}, or auto. Use auto for one process per GPU.")
    return int(value)


def _token(value: Any) -> Any:
    return repr(value) if isinstance(value, float) else value


def _positive(seconds: float) -> float:
    if not seconds:
        raise ValueError("leaves no time to run. Leave it out for no limit.")
    return seconds


Words = Annotated[tuple[Text, ...], BeforeValidator(_words, json_schema_input_type=str | list[str])]
Names = Annotated[tuple[Name, ...], BeforeValidator(listed, json_schema_input_type=str | list[str])]
Filled = Annotated[Text, matching(r"(?s).*\S.*", "is empty. Fill it in, or remove the key.")]
EnvName = Annotated[
    str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not a variable's name. Use letters, digits and _, and no digit first.")
]
ModuleName = Annotated[
    Text, matching(r"(?!.*\.py$)\w[\w-]*(\.[\w-]+)*", "is not a module's name. Write it like pkg.train, or use script.")
]


class Resources(Model):
    """What each node gets."""

    cpu: Annotated[float, Field(gt=0), BeforeValidator(millicores, json_schema_input_type=float | str)] | None = None
    memory: Size | None = None
    gpu: Count | None = None
    shm: Size | None = None


class Job(Model):
    script: Filled | None = None
    module: ModuleName | None = None
    command: Words = ()
    code: Filled | None = None
    args: Words = ()
    env: dict[EnvName, Credential] = Field(default_factory=dict)
    nodes: Annotated[Count, Field(ge=1, le=MAX_NODES)] = 1
    procs_per_node: Annotated[
        int | Literal["auto"], PlainValidator(_procs, json_schema_input_type=int | Literal["auto"])
    ] = "auto"
    resources: Resources = Field(default_factory=Resources)
    image: Filled | None = None
    requirements: Filled | None = None
    launcher: Literal["torchrun", "torch-launch", "deepspeed", "mpirun", "horovod"] = "torchrun"
    restarts: Count = 0
    timeout: Annotated[Duration, AfterValidator(_positive)] | None = None
    stop_grace: Duration = 30.0
    wait: Literal["started", "finished"] = "started"
    after: Names = ()
    run: Annotated[Text, BeforeValidator(_token)] = "1"
    hosts: Names = ()
    hold: bool = False
    resume: bool = False
    interrupt: bool = False
    enabled: bool = True
    kubernetes: JobSettings = Field(default_factory=JobSettings)

    @model_validator(mode="after")
    def _has_one_entry_point(self) -> "Job":
        given = [key for key in ENTRY_POINTS if getattr(self, key)]
        if len(given) > 1:
            raise ValueError(f"has {' and '.join(given)}. Keep one of them.")
        if not given and not self.hold:
            raise ValueError("has nothing to run. Add script, module or command.")
        return self

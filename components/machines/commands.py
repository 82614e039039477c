"""The one place that uses pulumi-command: a remote.Command that calls our program on a host."""

import json
import shlex
from collections.abc import Callable, Sequence

import pulumi
from pulumi_command import remote as provider

from ..deferred import after
from ..node.protocol import Json
from ..node.provision import installation, wire
from ..spec.problems import Refusal
from .errors import HostError, problem, refusing
from .fleet import StoredCommand, resource_name
from .reach import Remote


def _holds_secrets(message: Json) -> bool:
    return any(
        bool(value) if key in ("secrets", "sudoPassword") else _holds_secrets(value)
        for key, value in message.items()
        if key == "sudoPassword" or isinstance(value, dict)
    )


def _connection(host: Remote) -> provider.ConnectionArgs:
    try:
        host.check_for_pulumi()
    except HostError as error:
        raise pulumi.RunError(str(problem(host.name, error))) from None
    settings = host.connection
    proxy = provider.ProxyConnectionArgs(**settings["proxy"]) if "proxy" in settings else None
    return provider.ConnectionArgs(**{**settings, "proxy": proxy})


def command(
    thing: str,
    host: Remote,
    fields: "Json | pulumi.Output[Json]",
    opts: pulumi.ResourceOptions,
    *,
    create: str | None = None,
    delete: str | None = None,
    triggers: Sequence[str] = (),
    deletes_program: bool = False,
    secret_reply: bool = False,
) -> provider.Command:
    """`create` and `delete` are verbs. `create` also runs on every update, so it must be repeatable.

    Only a new trigger or another machine replaces the resource; new credentials do not.
    """
    program, python = f"{host.facts.folder}/{installation.PROGRAM}", ("python3", "-I")
    for_deleting = wire.IF_INSTALLED if deletes_program else python

    def stdin(fields: Json) -> pulumi.Input[str]:
        message = host.message(**fields)
        text = json.dumps(message, sort_keys=True) + "\n"
        return pulumi.Output.secret(text) if _holds_secrets(message) else text

    secret_outputs = ["stdout"] if secret_reply else []
    ours = pulumi.ResourceOptions(delete_before_replace=True, additional_secret_outputs=secret_outputs)
    return provider.Command(
        resource_name(thing, host.name),
        connection=_connection(host),
        create=shlex.join([*python, program, create]) if create else None,
        delete=shlex.join([*for_deleting, program, delete]) if delete else None,
        stdin=fields.apply(stdin) if isinstance(fields, pulumi.Output) else stdin(fields),
        triggers=[host.facts.identity, *triggers],
        logging=provider.Logging.NONE,
        add_previous_output_in_env=False,
        opts=pulumi.ResourceOptions.merge(opts, ours),
    )


def reply(resource: provider.Command) -> "pulumi.Output[Json]":
    return resource.stdout.apply(lambda text: wire.unwrap(wire.find_reply(text) or {}))


def abandon(host: str, left: Sequence[StoredCommand], opts: pulumi.ResourceOptions) -> None:
    """Take over a lost host's commands and strip them of their scripts, so that deleting them dials nobody."""
    parent = pulumi.ComponentResource("trainup:machines:AbandonedHost", host, None, opts)
    for each in left:
        aliases = [] if each.abandoned else [each.urn]
        provider.Command(
            resource_name(each.thing, host),
            connection=provider.ConnectionArgs(host="abandoned.invalid"),
            triggers=list(each.triggers),
            logging=provider.Logging.NONE,
            add_previous_output_in_env=False,
            # The provider keeps the old output, which may be a share's password, but not its mark as a secret.
            opts=pulumi.ResourceOptions(parent=parent, aliases=aliases, additional_secret_outputs=["stdout"]),
        )
    parent.register_outputs({})


def once_ready(needs: Sequence[provider.Command], host: Remote, work: Callable[[], object]) -> "pulumi.Output[Json]":
    """No fields, once `work` is done. A failure is only logged: the command that waits for them must notice it."""

    def do() -> None:
        with refusing(host.name):
            work()

    def report(refused: Refusal | None) -> Json:
        if refused:
            pulumi.log.error(str(refused))
        return {}

    return after(needs, do).apply(report)

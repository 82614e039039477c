"""Runs one command over a fresh SSH connection, with the habits of pulumi-command 1.2.1."""

import io
import os
import socket
import threading
import time
from contextlib import ExitStack, suppress

import paramiko

DEFAULTS = {"user": "root", "port": 22, "dialErrorLimit": 10, "perDialTimeout": 15}
_KEY_TYPES = paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey


class CommandError(Exception):
    pass


class _Agent(paramiko.agent.AgentSSH):
    def __init__(self, path):
        super().__init__()
        channel = socket.socket(socket.AF_UNIX)
        try:
            channel.connect(path)
        except OSError as error:
            channel.close()
            raise CommandError(f"dial unix {path}: {error}") from None
        self._connect(channel)

    def close(self):
        self._close()


def _private_key(hop):
    for kind in _KEY_TYPES:
        with suppress(paramiko.SSHException, ValueError):
            key = kind.from_private_key(io.StringIO(hop["privateKey"]), hop.get("privateKeyPassword"))
            break
    else:
        raise CommandError("ssh: the private key is unreadable, or protected by a passphrase")
    if "privateKeyPassword" in hop:
        with suppress(paramiko.SSHException):
            kind.from_private_key(io.StringIO(hop["privateKey"]))
            raise CommandError("ssh: key is not password protected")
    return key


def _keys(hop, stack):
    """Neither ssh_config nor default key files count, and a key shuts out the agent's keys."""
    agent = None
    if path := hop.get("agentSocketPath") or os.environ.get("SSH_AUTH_SOCK"):
        agent = _Agent(path)
        stack.callback(agent.close)
    if "privateKey" in hop:
        return [_private_key(hop)]
    return list(agent.get_keys()) if agent else []


def _log_in(transport, hop, keys):
    if "hostKey" in hop:
        kind, expected = hop["hostKey"].split()[:2]
        if kind == "ssh-rsa":
            raise paramiko.SSHException("no common algorithm for host key; offered: [ssh-rsa]")
        transport.get_security_options().key_types = [kind]
    transport.start_client(timeout=hop["perDialTimeout"])
    if "hostKey" in hop and transport.get_remote_server_key().get_base64() != expected:
        raise paramiko.SSHException("host key mismatch")
    for key in keys:
        with suppress(paramiko.AuthenticationException):
            return transport.auth_publickey(hop["user"], key)
    if "password" not in hop:
        raise paramiko.AuthenticationException("unable to authenticate")
    return transport.auth_password(hop["user"], hop["password"])


def _dial(hop, stack, through=None):
    hop = {**DEFAULTS, **hop}
    keys = _keys(hop, stack)
    address, timeout = (hop["host"], int(hop["port"])), hop["perDialTimeout"]
    failures = 0
    while True:
        transport = None
        try:
            if through:
                channel = through.open_channel("direct-tcpip", address, ("", 0), timeout=timeout)
            else:
                channel = socket.create_connection(address, timeout)
                channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            transport = paramiko.Transport(channel)
            _log_in(transport, hop, keys)
        except (OSError, EOFError, paramiko.SSHException) as error:
            if transport:
                transport.close()
            if 0 <= hop["dialErrorLimit"] <= failures:
                raise CommandError(f"after {failures} failed attempts: {error}") from None
            time.sleep(min(0.1 * 1.5**failures, 5))
            failures += 1
        else:
            return stack.enter_context(transport)


def run(connection, command, stdin):
    """Return standard output and error. A failure shows the command and all that it printed."""
    with ExitStack() as stack:
        bastion = _dial(connection["proxy"], stack) if "proxy" in connection else None
        session = _dial(connection, stack, bastion).open_session()
        session.exec_command(command)
        errors = []

        def feed():
            with suppress(OSError, EOFError):
                session.sendall(stdin.encode())
                session.shutdown_write()

        helpers = [
            threading.Thread(target=feed),
            threading.Thread(target=lambda: errors.append(session.makefile_stderr().read())),
        ]
        for helper in helpers:
            helper.start()
        # Like the real one, this waits until every process has let go of the streams.
        output = session.makefile().read().decode(errors="replace")
        for helper in helpers:
            helper.join()
        status = session.recv_exit_status()
    error = errors[0].decode(errors="replace")
    if status:
        raise CommandError(f"Process exited with status {status}: running {command!r}:\n{output}{error}")
    return output.removesuffix("\n"), error.removesuffix("\n")

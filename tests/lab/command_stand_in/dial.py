"""Runs one command over a fresh SSH connection, with the habits of pulumi-command 1.2.1."""

import base64
import io
import os
import re
import socket
import threading
import time
from contextlib import suppress

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

DEFAULTS = {"user": "root", "port": 22, "dialErrorLimit": 10, "perDialTimeout": 15}
_KEY_TYPES = paramiko.Ed25519Key, paramiko.ECDSAKey, paramiko.RSAKey
_FOR_EVER = 10**6
# The real one closes no connection. They all end with its process.
_LEFT_OPEN = []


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
        for key in self.get_keys():
            # Or paramiko would offer a certificate's bare key.
            key.inner_key = None


def _private_key(hop):
    """Of the formats that OpenSSH reads, Go's library lacks FIDO keys, encrypted PKCS#8 and most ciphers."""
    text, passphrase = hop["privateKey"].encode(), hop.get("privateKeyPassword", "").encode() or None
    if b"BEGIN ENCRYPTED PRIVATE KEY" in text:
        raise CommandError("ssh: not an encrypted key" if passphrase else "ssh: unsupported key type")
    load = serialization.load_pem_private_key
    if b"BEGIN OPENSSH" in text:
        load, blob = serialization.load_ssh_private_key, base64.b64decode(text.split(b"-----")[2])
        if not re.match(rb"openssh-key-v1\0.{4}(none|aes256-ctr|aes256-cbc)\0", blob, re.DOTALL):
            raise CommandError("ssh: unknown cipher")
    try:
        key = load(text, passphrase)
    except UnsupportedAlgorithm:
        raise CommandError("ssh: unhandled key type") from None
    except (TypeError, ValueError) as error:
        raise CommandError(f"ssh: {error}") from None
    form = serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
    for kind in _KEY_TYPES:
        with suppress(paramiko.SSHException, ValueError):
            return kind.from_private_key(io.StringIO(key.private_bytes(*form).decode()))
    raise CommandError("ssh: unhandled key type")


def _credentials(hop):
    """By method, in the order of trying. Neither ssh_config nor default key files count.

    A key shuts out the agent. Without one, all of the agent's keys are offered, in the agent's order.
    """
    found = {"publickey": [_private_key(hop)]} if "privateKey" in hop else {}
    if "password" in hop:
        found["password"] = [hop["password"]]
    if path := hop.get("agentSocketPath") or os.environ.get("SSH_AUTH_SOCK"):
        _LEFT_OPEN.append(agent := _Agent(path))
        found.setdefault("publickey", agent.get_keys())
    return found


def _authenticate(transport, user, credentials):
    try:
        allowed = transport.auth_none(user)
    except paramiko.BadAuthenticationType as refusal:
        allowed = refusal.allowed_types
    untried = dict(credentials)
    while not transport.is_authenticated():
        allowed = [each.replace("keyboard-interactive", "password") for each in allowed]
        if not (method := next((each for each in untried if each in allowed), None)):
            raise paramiko.SSHException("unable to authenticate, no supported methods remain")
        for credential in untried.pop(method):
            with suppress(paramiko.AuthenticationException):
                allowed = getattr(transport, f"auth_{method}")(user, credential)
                break
            if not transport.is_active():
                raise paramiko.SSHException("disconnect: Too many authentication failures")


def _handshake(channel, hop, credentials):
    """perDialTimeout does not cover this, so a server that says nothing is waited for without end."""
    transport = paramiko.Transport(channel)
    transport.banner_timeout = transport.auth_timeout = transport.channel_timeout = _FOR_EVER
    transport.handshake_timeout = _FOR_EVER
    try:
        if "hostKey" in hop:
            kind, expected = hop["hostKey"].split()[:2]
            if kind == "ssh-rsa":
                raise paramiko.SSHException("no common algorithm for host key; offered: [ssh-rsa]")
            transport.get_security_options().key_types = [kind]
        transport.start_client()
        if "hostKey" in hop and transport.get_remote_server_key().get_base64() != expected:
            raise paramiko.SSHException("host key mismatch")
        _authenticate(transport, hop["user"], credentials)
    except (OSError, EOFError, paramiko.SSHException) as error:
        transport.close()
        channel.close()
        raise paramiko.SSHException(f"ssh: handshake failed: {error}") from None
    _LEFT_OPEN.append(transport)
    return transport


def _retried(hop, attempt):
    failures = 0
    while True:
        try:
            return attempt()
        except (OSError, EOFError, paramiko.SSHException) as error:
            if 0 <= hop["dialErrorLimit"] <= failures:
                raise CommandError(f"after {failures} failed attempts: {error}") from None
        time.sleep(min(0.1 * 1.5**failures, 5))
        failures += 1


def _dial(hop):
    hop = {**DEFAULTS, **hop}
    address, credentials = (hop["host"], int(hop["port"])), _credentials(hop)

    def directly():
        channel = socket.create_connection(address, hop["perDialTimeout"] or None)
        channel.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return _handshake(channel, hop, credentials)

    if "proxy" not in hop:
        return _retried(hop, directly)
    try:
        bastion = _dial(hop["proxy"])
        channel = _retried(hop, lambda: bastion.open_channel("direct-tcpip", address, ("", 0)))
        # Each retry is over the same channel, which the first failure has closed.
        return _retried(hop, lambda: _handshake(channel, hop, credentials))
    except CommandError as error:
        raise CommandError(f"proxy: {error}") from None


def run(connection, command, stdin):
    """Return standard output and error. A failure shows the command and all that it printed."""
    session = _dial(connection).open_session()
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
    output = session.makefile().read()
    for helper in helpers:
        helper.join()
    if status := session.recv_exit_status():
        ended = f"Process exited with status {status}"
        if status < 0:
            ended = "wait: remote command exited without exit status or exit signal"
        raise CommandError(f"{ended}: running {command!r}:\n{(output + errors[0]).decode(errors='replace')}")
    try:
        return output.decode().removesuffix("\n"), errors[0].decode().removesuffix("\n")
    except UnicodeDecodeError:
        # The command has run, but the answer cannot be sent to Pulumi, which so records nothing.
        raise CommandError("grpc: error while marshaling: string field contains invalid UTF-8") from None

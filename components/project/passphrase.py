"""Whether a stack rests on the empty passphrase."""

import base64
import hashlib
from contextlib import suppress
from pathlib import Path

from . import files

REMEDY = (
    "Give the stack a passphrase first: `pulumi stack change-secrets-provider passphrase`. "
    "Or use another stack, made with PULUMI_CONFIG_PASSPHRASE set."
)


def salt_of(stack_file: Path) -> str:
    return files.text(files.child(files.compose(stack_file), "encryptionsalt"))


def is_empty(salt: str, memory: Path) -> bool:
    """Trying the passphrase is slow on purpose, so the answer is kept in the folder `memory`."""
    note = memory / hashlib.sha256(salt.encode()).hexdigest()[:32]
    with suppress(OSError):
        if (known := note.read_text()) in ("empty", "set"):
            return known == "empty"
    empty = _opens_with_nothing(salt)
    with suppress(OSError):
        memory.mkdir(parents=True, exist_ok=True)
        note.write_text("empty" if empty else "set")
    return empty


def _opens_with_nothing(salt: str) -> bool:
    """The salt comes with a sample, `v1:SALT:v1:NONCE:CIPHERTEXT`, that only the right key opens."""
    from cryptography.exceptions import InvalidTag
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    try:
        _, grains, _, nonce, sample = salt.split(":")
        key = hashlib.pbkdf2_hmac("sha256", b"", base64.b64decode(grains), 1_000_000, 32)
        AESGCM(key).decrypt(base64.b64decode(nonce), base64.b64decode(sample), None)
    except (ValueError, InvalidTag):
        return False
    return True

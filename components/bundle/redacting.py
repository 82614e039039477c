"""Takes the secrets out of Pulumi.yaml and a stack file, and leaves every other byte as it was written."""

import re
from collections.abc import Iterator

import yaml

from ..importing.credentials import is_credential
from ..offline import LEFT_OUT
from ..project.files import child, entries

_KEY_MATERIAL = ("encryptionsalt", "encryptedkey", "secretsprovider")
_PASSWORD = re.compile(r"password|sudoPassword|keyPassphrase")
# A token may stand alone, as the user of an address.
_LOGIN = re.compile(r"https?://(?!\$\{)[^/\s@]+@")
_COMMENT = re.compile(r"(?m)(?<!\S)#.*$")
_ASSIGNED = re.compile(r"(?i)(password|passphrase|secure|secret|token|encryptionsalt)\w*\s*[:=]\s*\S")


def looks_secret(text: str) -> bool:
    """`${TOKEN}` in an address is only a name."""
    text = re.sub(r"//[^/\s@]*\$\{\w+\}[^/\s@]*@", "//", text)
    return is_credential("", text) or bool(_LOGIN.search(text))


def redacted(text: str) -> tuple[str, list[str]]:
    """Return the new text, and the paths of the settings that were left out.

    The project's virtualenv becomes .venv, which is the one that loading makes.
    """
    document = yaml.compose(text, yaml.SafeLoader)
    secrets = dict(_secrets(document, (), set()))
    changes = dict.fromkeys(secrets, f'"{LEFT_OUT}"')
    changes |= {node: '""' for key in _KEY_MATERIAL if (node := child(document, key))}
    virtualenv = child(child(child(document, "runtime"), "options"), "virtualenv")
    if virtualenv and virtualenv.value != ".venv":
        changes[virtualenv] = '".venv"'
    for node in sorted(changes, key=lambda each: -each.start_mark.index):
        in_block = isinstance(node, yaml.MappingNode) and not node.flow_style
        start, end = node.start_mark.index, (node.value[-1][1] if in_block else node).end_mark.index
        old = text[start:end]
        anchor = re.match(r"(&\S+\s+)?", old)
        assert anchor
        text = text[:start] + anchor[0] + changes[node] + old[len(old.rstrip()) :] + text[end:]
    return _without_telling_comments(text), list(secrets.values())


def _secrets(node: yaml.Node | None, path: tuple[str, ...], seen: set[int]) -> Iterator[tuple[yaml.Node, str]]:
    """An anchor's value may be harmless where it is written and a password where it is used, so only loops are cut."""
    if node is None or id(node) in seen or path[:1] in [(key,) for key in _KEY_MATERIAL]:
        return
    shown = ".".join(path[1:] if path[:1] == ("config",) else path).replace(".[", "[")
    if list(entries(node)) == ["secure"]:
        yield node, shown
    elif isinstance(node, yaml.ScalarNode):
        name = path[-1] if path else ""
        named_freely = path[-2:-1] == ("env",) or (path[:1] == ("config",) and not shown.startswith("trainup:"))
        by_name = _PASSWORD.fullmatch(name) or (named_freely and is_credential(name.rpartition(":")[2], node.value))
        if node.value and (by_name or looks_secret(node.value)):
            yield node, shown
    else:
        is_list = isinstance(node, yaml.SequenceNode)
        inner = {f"[{at}]": each for at, each in enumerate(node.value)} if is_list else entries(node)
        for key, each in inner.items():
            yield from _secrets(each, (*path, key), seen | {id(node)})


def _without_telling_comments(text: str) -> str:
    """People keep an old password by commenting it out."""
    scalars = [token for token in yaml.scan(text, yaml.SafeLoader) if isinstance(token, yaml.ScalarToken)]

    def kept(comment: re.Match[str]) -> str:
        telling = looks_secret(comment[0]) or _ASSIGNED.search(comment[0])
        in_value = telling and any(each.start_mark.index <= comment.start() < each.end_mark.index for each in scalars)
        return "#" if telling and not in_value else comment[0]

    return _COMMENT.sub(kept, text)

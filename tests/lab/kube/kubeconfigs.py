"""Other kubeconfigs for the lab's cluster."""

import yaml


def split(lab, folder, context=None):
    """The lab's kubeconfig as two files, of which neither is enough. Its context may get another name."""
    config = yaml.safe_load(lab.node.kubeconfig.read_text())
    if context:
        config["current-context"] = config["contexts"][0]["name"] = context
    logins = {"users": config.pop("users")}
    folder.mkdir()
    for name, content in (("places", config), ("logins", logins)):
        (folder / name).write_text(yaml.safe_dump(content))
    return [folder / "places", folder / "logins"]

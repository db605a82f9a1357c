"""Profiles: `find` loads the file, `reading` validates it, and `model` is the result."""

import json
import os

from amplifier_agent.core.errors import AgentError
from amplifier_agent.core.program import read_data
from amplifier_agent.twin.documents import YamlFile
from amplifier_agent.twin.images.names import with_prefix

BUILT_IN = ("amplifier-user-sim", "debian", "host", "offline", "web-demo")


def find(name: str) -> tuple[YamlFile, str]:
    """The profile at this path or of this name, and the folder that its paths are relative to."""
    if name.startswith("image:"):  # Never a file, which a cloned project could supply.
        fields = {"name": name, "base": {"image": with_prefix(name.removeprefix("image:").strip())}}
        return YamlFile.parse(
            name, os.fsencode(json.dumps(fields, ensure_ascii=False))
        ), os.getcwd()
    if os.path.exists(name) and not os.path.isdir(name):
        return YamlFile.read(name), os.path.dirname(os.path.abspath(name))
    if (stem := name.removesuffix(".yaml")) in BUILT_IN:
        return YamlFile.parse(f"{stem}.yaml", read_data(f"twin/profiles/{stem}.yaml")), os.getcwd()
    remedy = f"Give the path of a YAML file, image:NAME, or one of: {', '.join(BUILT_IN)}."
    raise AgentError("twin_invalid", f"Profile not found: {name}", remedy)

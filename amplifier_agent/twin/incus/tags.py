"""A record as an instance's config keys, which amplifier-digital-twin reads and writes too."""

import json
from typing import Any

from amplifier_agent.twin.records import INCUS, TwinRecord

MANAGED_BY, MANAGER = "user.dtu.managed-by", "amplifier-digital-twin"
# Only we set this. It tells a launch's instance from another with the same name.
FOLDER = "user.dtu.folder"


def initial_tags(record: TwinRecord) -> dict[str, str]:
    return {
        MANAGED_BY: MANAGER,
        FOLDER: record.folder,
        "user.dtu.profile": record.profile,
        "user.dtu.created-at": record.created_at,
    }


def final_tags(record: TwinRecord) -> dict[str, str]:
    lists = {"user.dtu.access-ports": record.ports, "user.dtu.readiness": record.readiness}
    tags = {key: json.dumps(value) for key, value in lists.items() if value}
    return tags | {"user.dtu.hostname": record.hostname} if record.hostname else tags


def belongs_to(instance: dict[str, Any], record: TwinRecord) -> bool:
    config = instance.get("config") or {}
    return config.get(MANAGED_BY) == MANAGER and record.folder in ("", config.get(FOLDER))


def to_record(instance: dict[str, Any]) -> TwinRecord:
    config = instance["config"]
    hostname = config.get("user.dtu.hostname", "").removesuffix(".local")
    return TwinRecord(
        id=instance["name"],
        folder="",
        backend=INCUS,
        profile=config.get("user.dtu.profile", ""),
        created_at=config.get("user.dtu.created-at", ""),
        launched=True,
        hostname=hostname and f"{hostname}.local",
        ports=_entries(config.get("user.dtu.access-ports", ""), "host"),
        readiness=_entries(config.get("user.dtu.readiness", ""), "name"),
        external=True,
        uses_docker=True,  # Unknown, so `destroy` has to look.
    )


def _entries(text: str, key: str) -> list[dict[str, Any]]:
    try:
        return [entry for entry in json.loads(text) if isinstance(entry, dict) and key in entry]
    except (ValueError, TypeError):
        return []

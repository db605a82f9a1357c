"""The backend that drives the `incus` command, with amplifier-digital-twin's config keys."""

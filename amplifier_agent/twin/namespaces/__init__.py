"""The backend that needs no daemon: Linux namespaces over a copy-on-write root.

`machine` is the caller's side. It starts a `keeper`, whose child builds the `rootfs` and stays as
the twin's `init`, starting commands for whoever connects to its `control` socket.
"""

"""The backend that needs no daemon: Linux namespaces over a copy-on-write root.

`machine` is the caller's side. It starts a `supervisor`, whose child builds the `rootfs` and
becomes the twin's `init`. That runs commands for clients of its `control` socket.
"""

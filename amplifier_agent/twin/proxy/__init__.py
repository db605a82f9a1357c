"""The proxy that fakes a twin's outside world. It runs on the host, and listens in the twin.

`installing` is the launch's side and `server` the process. That asks `routes` where a request
goes, and carries it there as `messages` and `streams`, or answers from the package `index`.
"""

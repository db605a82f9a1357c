"""The proxy that mocks and redirects a twin's requests.

It runs on the host, and listens in the twin.
`install` sets it up and `server` is the process. `routes` decides where a request goes; `forward`
sends it there, unless the package `index` answers it.
"""

description: This machine's own system, with no way to any other machine.
base:
  image: host
passthrough:
  allow_external: false

description: This machine's own system, copy-on-write and without homes. Downloads nothing.
base:
  image: host

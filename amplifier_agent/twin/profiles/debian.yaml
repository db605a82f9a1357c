description: A fresh Debian 12, with curl, git and Python.
base:
  image: debian:12
provision:
  setup_cmds:
    - apt-get update
    - DEBIAN_FRONTEND=noninteractive apt-get install -y ca-certificates curl git python3-venv
update:
  cmds:
    - apt-get update && DEBIAN_FRONTEND=noninteractive apt-get upgrade -y

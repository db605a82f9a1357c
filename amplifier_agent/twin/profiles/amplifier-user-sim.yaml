# --var REPO=code.example/team/agent           where users install it from, without https://
# --var FORK=http://localhost:3000/me/agent    what is served in its place; it may hold a login
description: A new user installs a Python agent from its git URL, and gets your fork.
base:
  image: host
url_rewrites:
  rules:
    - {match: "${REPO}", target: "${FORK}", match_mode: boundary}
passthrough:
  services:
    - {name: anthropic, key_env: ANTHROPIC_API_KEY}
provision:
  setup_cmds:
    - python3 -m venv /opt/agent
    - echo 'export PATH="/opt/agent/bin:$PATH"' > /etc/profile.d/agent.sh
    - /opt/agent/bin/pip install --no-input 'git+https://${REPO}'
readiness:
  - {name: dependencies, command: /opt/agent/bin/pip check}
update:
  cmds:
    - /opt/agent/bin/pip install --no-input --force-reinstall 'git+https://${REPO}'

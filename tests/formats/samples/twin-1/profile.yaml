description: A page served from a twin at http://localhost:8410/. Needs python3 under /usr.
base:
  image: host
passthrough:
  allow_external: false
provision:
  setup_cmds:
    - mkdir -p /srv/site && echo "<h1>Hello from $(hostname)</h1>" > /srv/site/index.html
    - nohup python3 -m http.server 8000 --bind 127.0.0.1 -d /srv/site > /tmp/site.log 2>&1 &
access:
  ports:
    - {host: 8410, container: 8000, label: Demo page}
readiness:
  - {name: site, tcp: {port: 8000}}

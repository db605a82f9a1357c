name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: write

jobs:
  release:
    runs-on: ubuntu-latest
    env:
      TAG: ${{ github.ref_name }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          # The file carries bytecode for this version. Others compile theirs once.
          python-version: "3.12"
      - name: Test
        # With CI unset, tests skip where this runner lacks a heavy component.
        run: env -u CI python3 build.py test
      - name: Build
        run: |
          python3 build.py
          if [ "$(cat dist/VERSION)" != "$TAG" ]; then
            echo "::error::The tag is $TAG, but the package's version is $(cat dist/VERSION)."
            exit 1
          fi
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          options=(--verify-tag --generate-notes)
          [[ $TAG =~ ^v[0-9.]+$ ]] || options+=(--prerelease)
          gh release create "$TAG" "${options[@]}" \
            dist/amplifier-agent dist/SHA256SUMS dist/VERSION dist/install.sh dist/agent.json

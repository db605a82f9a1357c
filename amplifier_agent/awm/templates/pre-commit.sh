#!/usr/bin/env bash
# Stops a commit when a check that the staged files select fails. The checks see the working tree.
# Turn it on with: git config core.hooksPath .githooks
set -eo pipefail

# {{find-awm}}

staged=()
while IFS= read -r -d '' path; do
    staged+=("--file-changed=$path")
done < <(git diff --cached --name-only --no-renames -z)
[ "${#staged[@]}" -gt 0 ] || exit 0

# With these set, a test that runs git in a repository of its own would act on this one.
unset GIT_DIR GIT_INDEX_FILE GIT_WORK_TREE GIT_PREFIX

if ! report=$(run_awm verify --phase review --exit-code "${staged[@]}"); then
    printf '%s\n\nThe commit was stopped: awm verify did not pass.\n' "$report" >&2
    exit 1
fi

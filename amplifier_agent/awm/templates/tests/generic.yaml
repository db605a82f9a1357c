  - id: repo-diff-check
    summary: The uncommitted edits have no conflict markers or whitespace errors
    command:
      argv: [sh, -c, "git diff --check && git diff --cached --check"]
    select:
      phases: [execute, review]
  - id: repo-status
    summary: git can read the working tree
    command:
      argv: [git, status, --short]
    select:
      phases: [execute, review]

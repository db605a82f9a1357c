  - id: go-build
    summary: Every package builds
    command:
      argv: [go, build, ./...]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.go", "**/go.mod", "**/go.sum"]
  - id: go-unit
    summary: The tests pass
    command:
      argv: [go, test, ./...]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.go", "**/go.mod", "**/go.sum"]
  - id: go-vet
    summary: go vet finds nothing
    command:
      argv: [go, vet, ./...]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.go", "**/go.mod", "**/go.sum"]

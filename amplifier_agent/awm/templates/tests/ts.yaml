  - id: ts-build
    summary: The project builds
    command:
      argv: [npm, run, build]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.ts", "**/*.tsx", "**/package.json", "**/tsconfig*.json"]
  - id: ts-lint
    summary: The linter finds nothing
    command:
      argv: [npm, run, lint]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.ts", "**/*.tsx", "**/package.json", "**/tsconfig*.json"]

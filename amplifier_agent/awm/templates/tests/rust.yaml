  - id: cargo-check
    summary: Every target compiles
    command:
      argv: [cargo, check, --all-targets]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.rs", "**/Cargo.toml", Cargo.lock]
  - id: cargo-fmt
    summary: The code is formatted
    command:
      argv: [cargo, fmt, --all, --, --check]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.rs"]

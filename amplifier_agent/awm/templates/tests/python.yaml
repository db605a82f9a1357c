  - id: python-compile
    summary: Every Python file compiles
    command:
      argv: [python3, -m, compileall, -q, -x, '/(\.[^/]+|venv|node_modules)/', .]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.py"]
  - id: python-unit
    summary: The tests pass
    command:
      argv: [python3, -m, pytest, -q]
    select:
      phases: [execute, review]
      changed_paths_any: ["**/*.py", pyproject.toml, setup.cfg, "requirements*.txt"]

  - id: smoke
    summary: awm runs and can open its database
    command:
      argv:
        - sh
        - -c
        - if command -v awm; then awm status; else "${AWM_EXECUTABLE:-amplifier-agent}" awm status; fi
    select:
      always_run: true

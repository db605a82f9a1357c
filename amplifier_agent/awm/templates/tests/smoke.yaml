  - id: smoke
    summary: awm runs and can open its database
    command:
      argv:
        - sh
        - -c
        - >-
          program=${AWM_EXECUTABLE:-amplifier-agent};
          if command -v "$program"; then "$program" awm status; else awm status; fi
    select:
      always_run: true

  - id: feature-plan-validate
    summary: A feature's plan has the stages that docs/feature-plans.md asks for
    command:
      argv: [python3, scripts/awm-feature-plan-validate.py]
    select:
      phases: [execute, review]

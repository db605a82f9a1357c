  - id: staged-feature-plans
    summary: Give a new feature a plan of kind `feature`, staged as docs/feature-plans.md says.

"""Changes to a project as data: stored, shown, applied and undone."""

"""Changes to a project as data: stored, shown, merged, applied and undone."""

"""settings.json: which files are trusted, their permission rules, and their command hooks."""

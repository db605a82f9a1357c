"""The session, its turns and the agent loop. Front ends start at `app.open_session`."""

"""What `web_fetch` and `web_search` are built from."""

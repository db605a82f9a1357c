"""OAuth sign-in for HTTP servers."""

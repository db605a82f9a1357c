"""Model providers: `Model` sends a prompt through the adapter for a vendor's API."""

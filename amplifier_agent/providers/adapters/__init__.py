"""One adapter per API. Each module names its class in `ADAPTER`, and is imported only when used."""

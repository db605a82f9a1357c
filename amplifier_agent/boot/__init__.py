"""Start-up of the executable file: the launcher and its bytecode cache."""

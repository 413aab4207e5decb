"""Where cases come from: files, folders, the hub and the built-in suites."""

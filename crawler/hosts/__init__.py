"""Per-host work while a worker leases a host. `session` processes the host's requests."""

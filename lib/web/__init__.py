"""HTTP plumbing: ports, threads, limits and errors. It knows nothing of agents or tokens."""

"""HTTP plumbing: ports, threads and limits. It knows nothing of agents or identity."""

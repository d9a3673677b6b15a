"""Each figure beside its baseline: `python -m benchmarks`. docs/speed.md holds the results."""

"""meshdp beside its peers, and how it scales. `python -m benchmarks --help` lists the parts."""

"""Pages that wait for a lease, downloads that take long, and what ends either wait."""

"""A page across its attempts: its leases, its retries and its waiting."""

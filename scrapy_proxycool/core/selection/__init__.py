"""Which endpoint goes next, and when."""

"""Who is at fault, and what is out of service."""

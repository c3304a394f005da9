"""What can go wrong, by the party at fault."""

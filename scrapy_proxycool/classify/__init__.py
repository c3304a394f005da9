"""From a response or an exception to an Outcome."""

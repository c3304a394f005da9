"""Signals, to connect through `crawler.signals`."""

#: An endpoint, a route or a site changed state. Arguments: `transition`, `spider`.
state_changed = object()

#: A session is leaving through another endpoint or exit. Arguments: `session`, `old` and `new`
#: (labels), `request`, `spider`.
session_moved = object()

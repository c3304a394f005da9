"""The real Scrapy and the real plugin, on virtual time, in worlds that are drawn from a seed.

world    pages, proxies and replies, and how faults combine to answer a request
markup   what the pages look like
faults/  what can go wrong, one small class each
kinds    which faults each kind of world has
crawl    crawls a world and returns a trace, with `network` as its handler and `clock` as its time
ideal    what a crawler that knew the faults would have needed
rules    what must be true of every trace, with `bounds` on its time and its requests
run      gives each world a process and a CPU limit, and judges it

A failure is a kind and a seed: `python benchmarks/simulate.py mixed --replay 7`.
"""

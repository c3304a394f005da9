"""States, policy and the pool. No Scrapy, no Twisted and no I/O: time and chance are passed in."""

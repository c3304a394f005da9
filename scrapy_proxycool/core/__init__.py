"""No Scrapy, no Twisted and no I/O: time and chance are passed in. `pool` is the only way in."""

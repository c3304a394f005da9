"""Everything that depends on a private part of Scrapy or Twisted, one use to a file."""

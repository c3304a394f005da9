"""The ways into a crawl that Scrapy offers to anyone: settings, a download handler, a scheduler."""

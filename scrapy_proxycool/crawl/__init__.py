"""Joins the core to a running Scrapy crawl."""

"""A spider that takes its start URLs from Redis."""

from scrapy_redis.spiders import RedisSpider


class Fed(RedisSpider):
    name = "fed"
    redis_key = "fed:start_urls"

    def parse(self, response):
        pass

from . import catalog


class HurriedSpider(catalog.CatalogSpider):
    """Overrides the policy: it would rather lose a page than wait, and knows a block page."""

    name = "hurried"
    proxycool_policy = {
        "max_wait": 20,
        "ban_patterns": ["Are you a robot"],
        "causes": {"auth": {"cooldown": 3}},
    }

    def parse(self, response):
        """
        @url http://127.0.0.1/shelf/1
        @proxied
        @proxy_policy max_wait=20 cooldown=1
        @proxy_policy cause=auth cooldown=3
        @proxy_classifies robot_check.html ban
        """
        yield from super().parse(response)

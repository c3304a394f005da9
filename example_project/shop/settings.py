BOT_NAME = "shop"
SPIDER_MODULES = ["shop.spiders"]
ROBOTSTXT_OBEY = True
LOG_LEVEL = "INFO"
TELNETCONSOLE_ENABLED = False

ADDONS = {
    "shop.demo.LabUnlessProxiesAreGiven": 100,  # only for this example
    "scrapy_proxycool.Addon": 500,
}

# Short pauses, so that the example shows a whole recovery within seconds.
PROXYCOOL_COOLDOWN = 1
PROXYCOOL_MAX_COOLDOWN = 30
PROXYCOOL_ITEM_FIELD = "via"

# Used with real proxies. This site exists for practising on.
START_URL = "https://books.toscrape.com/"

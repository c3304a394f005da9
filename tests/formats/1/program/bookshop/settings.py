from itertools import count

SPIDER_MODULES = ["bookshop.spiders"]
ADDONS = {"scrapy_proxycool.Addon": 500}
TELNETCONSOLE_ENABLED = REMOTE_CONTROL_ENABLED = False

_calls = count()


def rented_proxies():
    if next(_calls) == 1:
        raise OSError("the provider is down")
    return ["127.0.3.9:8080"]


# No request has the tags of these proxies. The tests add the lab's.
SOURCES = [
    {
        "path": "proxies.txt",
        "format": "host:port:user:password",
        "scheme": "http",
        "user": "ann",
        "password": "shop-s3cret",
        "tags": ["unused"],
        "rotating": True,
        "max_concurrency": 2,
    },
    {"callable": "bookshop.settings.rented_proxies", "tags": ["unused"]},
]

PROXYCOOL_ENABLED = True
PROXYCOOL_PROXIES = [
    {"url": "http://ann:shop-s3cret@127.0.3.1:8080", "tags": ["main"], "max_concurrency": 4},
    {"url": "http://ann-{session}:shop-s3cret@127.0.3.2:7777", "rotating": True},
    "127.0.3.3:3128",
]
PROXYCOOL_SOURCE = "proxies.txt"
PROXYCOOL_RELOAD_INTERVAL = 0.2
PROXYCOOL_STORE = "health.sqlite3"
PROXYCOOL_STORE_NAMESPACE = "shop"
PROXYCOOL_CLASSIFIER = "bookshop.spiders.Classifier"
PROXYCOOL_ITEM_FIELD = "via"
PROXYCOOL_CHECK_TIMEOUT = 20

PROXYCOOL_COOLDOWN = 0.05
PROXYCOOL_MAX_COOLDOWN = 0.2
PROXYCOOL_FAILURE_THRESHOLD = 4
PROXYCOOL_MAX_RETRY_AFTER = 200
PROXYCOOL_DISABLE_AFTER = 7
PROXYCOOL_MAX_WAIT = 50
PROXYCOOL_MAX_ATTEMPTS = 5
PROXYCOOL_MAX_OUTAGE = 40
PROXYCOOL_RETRY_UNSAFE = False
PROXYCOOL_TRIAL_TIMEOUT = 1
PROXYCOOL_MIN_BODY_RATE = 100
PROXYCOOL_BODY_WINDOW = 5
PROXYCOOL_BAN_STATUSES = [403, 418, 429]
PROXYCOOL_BAN_PATTERNS = ["Are you a robot"]
PROXYCOOL_TAGS = ["main"]
PROXYCOOL_SESSION_FAILOVER = "wait"
PROXYCOOL_SESSION_COOKIEJAR = True
PROXYCOOL_CAUSES = {"auth": {"cooldown": 0.1, "max_cooldown": 0.3, "failure_threshold": 2}}
PROXYCOOL_SITES = {"api.shop.example": {"ban_statuses": [429]}}

"""The marks of known walls, on made-up pages."""

import pytest
from scrapy.http import Response

from scrapy_proxycool.classify.content import read_content
from scrapy_proxycool.classify.walls import MARKS
from scrapy_proxycool.core.content import Look
from scrapy_proxycool.testing.pages import true_page

WALLS = [
    ("Cloudflare", "Un instant", "<script>window._cf_chl_opt = {cType: 'x'}</script>"),
    ("Cloudflare", "No entry", '<div id="cf-error-details">Error 1020</div>'),
    ("Akamai", "Access Denied", "<H1>No</H1>Reference&#32;&#35;18&#46;abc"),
    ("Akamai", "", '<div id="sec-if-cpt-container"></div>'),
    ("Imperva", "", '<iframe src="/_Incapsula_Resource?a=1">Incapsula incident ID: 1</iframe>'),
    ("Imperva", "Pardon Our Interruption", "<p>That made us think\n you were a bot.</p>"),
    ("HUMAN", "Access to this page has been denied.", '<div id="px-captcha"></div>'),
    ("DataDome", "shop.example", '<script src="https://ct.captcha-delivery.com/c.js"></script>'),
    ("AWS WAF", "", "<script>window.gokuProps = {}</script>"),
    ("Anubis", "Wait", '<script id="anubis_challenge" type="application/json">{}</script>'),
    ("Queue-it", "In line", '<meta id="queue-it_log">'),
    ("Amazon", "Shop", '<form action="/errors/validateCaptcha"></form>'),
    ("Google", "", '<form id="captcha-form"></form>Unusual traffic from your computer'),
    ("Sucuri", "", "<script>var sucuri_cloudproxy_js = ''</script>"),
    ("Kasada", "", '<script src="/a/b/ips.js?KP_UIDz=1"></script>'),
    ("DDoS-Guard", "DDoS-Guard", '<link href="/.well-known/ddos-guard/a.css">'),
    ("Vercel", "Vercel Security Checkpoint", "<p>Verifying</p>"),
    ("Squid", "Fehler", '<div id="titles"></div>By cache (squid/6.1)'),
]
EMBEDDED = [
    '<script src="https://www.google.com/recaptcha/api.js"></script><p class="g-recaptcha">',
    '<script src="https://js.hcaptcha.com/1/api.js"></script><p class="h-captcha">',
    '<script src="https://challenges.cloudflare.com/turnstile/v0/api.js"></script>',
    "<script>window.__CF$cv$params={};a.src='/cdn-cgi/challenge-platform/scripts/jsd/main.js'"
    "</script>",
    '<script src="/cdn-cgi/scripts/7d0fa10a/cloudflare-static/rocket-loader.min.js"></script>',
    "<script>window._pxAppId='PX1'</script><script src='//client.px-cloud.net/PX1/main.min.js'>"
    '</script><div id="px-captcha"></div>',
    '<script src="https://js.datadome.co/tags.js"></script>'
    '<meta http-equiv="Content-Security-Policy" content="frame-src geo.captcha-delivery.com">',
    '<script src="/_Incapsula_Resource?SWJIYLWA=1"></script>',
    '<script src="/akam/13/1a2b"></script><link href="/_sec/cp_challenge/sec-4-4.css">',
    '<script src="https://a.edge.sdk.awswaf.com/a/b/challenge.js"></script>'
    "<script>AwsWafIntegration.getToken()</script>",
    '<script src="/a/b/p.js"></script><script>KPSDK.configure([])</script>',
    '<script src="//static.queue-it.net/script/queueclient.min.js"></script>',
    '<script src="https://cdn.perfdrive.com/aperture/aperture.js"></script>',
    '<form id="captcha-form"></form>',
]


def read(title, body):
    html = f"<html><head><title>{title}</title></head><body>{body}</body></html>"
    return read_content(Response("https://shop.example/", body=html.encode()))


@pytest.mark.parametrize(("wall", "title", "body"), WALLS)
def test_wall_is_named(wall, title, body):
    assert read(title, body).wall == wall


@pytest.mark.parametrize("embedded", EMBEDDED)
@pytest.mark.parametrize(
    ("title", "body"),
    [("", '<div id="app"></div>'), ("Sign in", '<form><input name="user">Are you human?</form>')],
)
def test_thin_true_page_with_a_vendors_script_has_none(title, body, embedded):
    content = read(title, body + embedded)
    assert (content.look, content.wall) == (Look.THIN, None)


@pytest.mark.parametrize(("wall", "title", "body"), WALLS)
def test_short_article_that_quotes_a_wall_has_none(wall, title, body):
    quoted = body.replace("&", "&amp;").replace("<", "&lt;")
    assert read(f"{title}: what it means", f"{wall} says <pre>{quoted}</pre>").wall is None


def test_rich_page_has_none_whatever_it_embeds():
    content = read("Shop", true_page("/").decode() + "".join(body for *_, body in WALLS))
    assert (content.look, content.wall) == (Look.RICH, None)


def test_wall_is_found_behind_a_large_style_and_image():
    padding = f'<style>{"a{b:c}" * 20_000}</style><img src="data:{"A" * 90_000}">'
    assert read("", padding + '<div id="cf-error-details">').wall == "Cloudflare"


def test_wall_is_found_among_many_tags():
    shapes = "<path/>" * 200
    assert read("", f'{shapes}<div id="cf-error-details">{shapes * 9}').wall == "Cloudflare"


def test_marks_are_in_lower_case_and_none_is_only_a_phrase():
    assert [m for m in MARKS if m.code + m.text != (m.code + m.text).lower()] == []
    assert [m for m in MARKS if not (m.title or m.code)] == []

"""Answers with status 200 that are not the page. No two are alike, and no setting names them."""

from dataclasses import replace

from .. import markup
from ..world import Reply, Span
from .proxies import Advert, Chancy, Liars, OnlyGateways
from .routes import Bans
from .sites import Outage

# No vendor's page: they have to be found by comparison.
WALLS = [
    (
        "One moment",
        '<div class="box"><h1>We are checking your connection</h1><p>This takes a few seconds.'
        '</p><p>Reference {0}</p></div><script src="/check.js?t={0}"></script>',
    ),
    (
        "Request refused",
        "<h2>Your request was refused</h2><p>Too much traffic has come from your network. If you "
        "think that this is a mistake, write to us and quote the incident {0}.</p><hr>",
    ),
    (
        "Before you go on",
        '<form method="post" action="/verify"><label>Type the letters in the picture</label>'
        '<img src="/puzzle/{0}.png"><input name="letters"><input type="hidden" value="{0}"></form>',
    ),
]


class Wall:
    """Gives a fault one of the block pages, with a fresh token each time."""

    def __init__(self, world):
        super().__init__(world)
        self._token, self._wall = world.token, world.random.choice(WALLS)

    def refuse(self, visit):
        title, body = self._wall
        return Reply(body=markup.document(title, body.format(self._token())), wait=0.1)


class TokenBlock(Wall, Bans):
    pass


class MostlyTokenBlock(TokenBlock):
    """Most of the pool, from the crawl's first page on."""

    share = (0.7, 0.9)

    def __init__(self, world):
        super().__init__(world)
        self.site, self.span = world.sites[0], Span()


class TokenBlockByChance(Wall, Chancy):
    odds_between = (0.05, 0.25)


class TokenBlockBehindGateway(Wall, OnlyGateways):
    pass


class SoftBan(Bans):
    def __init__(self, world):
        super().__init__(world)
        self._token = world.token

    def refuse(self, visit):
        text = "This item cannot be shown just now. Please come back later."
        return Reply(body=markup.notice(visit.site, "Not available", text, self._token()))


class Maintenance(Outage):
    def __init__(self, world):
        super().__init__(world)
        self.way, self._token = Reply(), world.token

    def refusal(self, visit):
        if visit.start not in self.span:
            return None
        body = f"<center><h1>Back soon</h1><p>We are making repairs. {self._token()}</p></center>"
        return replace(self.way, body=markup.document("Back soon", body))


class VaryingAdvert(Advert):
    def __init__(self, world):
        super().__init__(world)
        self._token = world.token

    def meet(self, visit):
        if (lie := super().meet(visit)) is None:
            return None
        token = self._token()
        offer = f'<a href="https://offers.test/{token}">{markup.phrase(token, 40)}</a>'
        body = f'<div class="offer"><h1>Buy more proxies</h1>{offer}</div>'
        return replace(lie, body=markup.document(markup.phrase(token, 3), body))


class EmptyBodies(Liars):
    def draw_lie(self, random):
        return Reply(body=b"")


class CutOff(EmptyBodies):
    """Half of the page comes, and no length was stated."""

    def __init__(self, world):
        super().__init__(world)
        self._token = world.token

    def meet(self, visit):
        if (lie := super().meet(visit)) is None:
            return None
        whole = visit.page.html(self._token())
        return replace(lie, body=whole[: len(whole) // 2], has_length=False)

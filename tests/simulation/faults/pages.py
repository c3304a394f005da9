"""Pages that fail, or take long, through every proxy."""

from ..world import Fault, Harm, Reply, Stage


class BadPages(Fault):
    stage = Stage.PAGE
    harm = Harm.PAGES

    def __init__(self, world):
        self.pages = set(self.choose(world))
        for page in self.pages:
            page.fetchable = False

    def choose(self, world):
        return world.random.sample(world.pages[1:], world.random.randint(5, 25))

    def meet(self, visit):
        return Reply(self.status) if visit.page in self.pages else None


class InARun:
    def choose(self, world):
        pages = [page for page in world.pages[1:] if page.site == world.sites[0]]
        length = world.random.randint(len(pages) // 8, len(pages) // 3)
        # Some are left at both ends, since the scheduler may start from either.
        first = world.random.randint(len(pages) // 4, len(pages) * 3 // 4 - length)
        return pages[first : first + length]


class Missing(BadPages):
    status = 404


class Erring(BadPages):
    status = 500


class Forbidden(BadPages):
    status = 403


class MissingRun(InARun, Missing):
    pass


class ErringRun(InARun, Erring):
    pass


class ForbiddenRun(InARun, Forbidden):
    pass


class Heavy(Fault):
    """The site takes far longer to make a few pages."""

    stage = Stage.PAGE
    harm = Harm.PAGES

    def __init__(self, world):
        self.pages = set(world.random.sample(world.pages, world.random.randint(2, 8)))
        self.times = world.random.uniform(8, 25)

    def stretch(self, proxy, page, time):
        return self.times if page in self.pages else 1.0


class Large(Fault):
    """A few bodies take long, but come steadily."""

    stage = Stage.PAGE

    def __init__(self, world):
        self.pages = set(world.random.sample(world.pages, world.random.randint(2, 5)))
        self.seconds = world.random.uniform(15, 60)
        for page in self.pages:
            page.size = int(self.seconds * 5000)

    def streams(self, page):
        return self.seconds if page in self.pages else 0.0

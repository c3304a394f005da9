"""A label tells nothing of a password, while what is stored follows the whole login."""

from contextlib import closing

import pytest
from scrapy.settings import Settings

from scrapy_proxycool import Phase, State, Transition
from scrapy_proxycool.config import Config
from scrapy_proxycool.stores import open_store
from scrapy_proxycool.stores.base import Claim, Pace, Write
from scrapy_proxycool.stores.labelled import for_command, for_crawl

ANN = "127.0.0.1:1#6125271d0c"
OLD_LABEL = "127.0.0.1:1#70177d06"  # of ann:s3cret, in versions 0.1.0 and 0.2.0


class Run:
    def __init__(self, *logins):
        self.logins = logins
        source = {
            "PROXYCOOL_SOURCE": lambda: [f"http://{each}@127.0.0.1:1" for each in self.logins]
        }
        self.config = Config(Settings(source), None)
        self.labels = self.reload(*logins) if logins else []

    def reload(self, *logins):
        self.logins = logins
        return [each.label for each in self.config.load_endpoints()]


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    is_file = request.param == "sqlite"
    location = str(tmp_path / "db") if is_file else request.getfixturevalue("redis_server").url
    with closing(open_store(location, "default")) as store:
        yield store


def crawl(store, *logins):
    return for_crawl(store, Run(*logins).config.labels)


def command(store, *logins):
    return for_command(store, Run(*logins).config.labels)


def disable(store, label):
    states = {"old": State.ELIGIBLE, "new": State.DISABLED}
    rest = {"site": None, "cause": None, "phase": Phase.UNKNOWN, "evidence": "", "pause": 0}
    store.write(Write(Transition(endpoint=label, **states, **rest), 0, 0, None, "test"))
    store.add_counts({(label, None): {"auth": 1}})


def disabled(store):
    return sorted(record.key[0] for record in store.read())


def test_every_guess_at_a_password_gives_the_same_label():
    assert Run("ann:s3cret").labels == Run("ann:guess").labels == [ANN]
    assert Run("api-key:").labels == Run("guess:").labels
    assert Run("ann:one", "ann:two").labels == Run("ann:a", "ann:b").labels


def test_logins_at_one_address_have_their_own_labels_in_any_order():
    logins = ["ann:two", "bob:one", "ann:one", "key-1:", "key-2:"]
    labels = Run(*logins).labels
    assert (len(set(labels)), labels[2], labels[0]) == (5, ANN, f"{ANN}-2")
    assert Run(*reversed(logins)).labels == labels[::-1]


def test_no_label_passes_to_another_login_while_a_crawl_runs():
    run = Run("ann:b", "ann:c")
    assert run.reload("ann:a", "ann:c", "ann:d") == [f"{ANN}-3", f"{ANN}-2", f"{ANN}-4"]
    assert run.reload("ann:d", "ann:b") == [f"{ANN}-4", ANN]


def test_a_corrected_password_starts_afresh(store):
    disable(crawl(store, "ann:wrong"), ANN)
    assert disabled(crawl(store, "ann:wrong")) == [ANN]
    corrected = crawl(store, "ann:s3cret")
    assert ANN not in disabled(corrected)
    assert (ANN, None) not in corrected.counts()
    corrected.add_counts({(ANN, None): {"served": 2}})
    assert command(store).counts() == {
        (ANN, None): {"served": 2},
        ("127.0.0.1:1#old-1", None): {"auth": 1},
    }


def test_a_record_follows_its_login_when_the_numbers_shift(store):
    disable(crawl(store, "ann:b", "ann:c"), ANN)
    assert disabled(command(store, "ann:a", "ann:b")) == [ANN], "as the latest log has it"
    later = crawl(store, "ann:a", "ann:b")
    assert [each.key[0] for batch in later.scan({f"{ANN}-2"}) for each in batch] == [f"{ANN}-2"]
    later.add_counts({(ANN, None): {"served": 1}})
    assert disabled(command(store)) == [f"{ANN}-2"]


def test_a_command_reaches_a_login_without_the_list(store):
    running = crawl(store, "ann:s3cret")
    running.add_counts({(ANN, None): {"served": 1}})
    cursor = running.cursor()
    disable(command(store), ANN)
    assert [record.key for record in running.news(cursor)[0]] == [(ANN, None)]


def test_an_old_label_is_never_shown(store):
    disable(store, OLD_LABEL)
    assert disabled(command(store, "ann:s3cret")) == [ANN]
    assert disabled(command(store)) == ["127.0.0.1:1#old-1"]
    assert OLD_LABEL not in repr([command(store).read(), crawl(store, "bob:other").read()])


def test_limits_are_shared_with_workers_of_the_last_version(store):
    store.claim([Claim(f"route_delay:{OLD_LABEL} shop.test", "old worker", 1, 60)])
    store.write_pace(Pace((OLD_LABEL, "shop.test"), 2.0, 1, "old worker"))
    ours = crawl(store, "ann:s3cret")
    (vacancy,) = ours.claim([Claim(f"route_delay:{ANN} shop.test", "new worker", 1, 60)])
    assert (vacancy.others, ours.paces()[0][0].key) == (1, (ANN, "shop.test"))
    ours.write_pace(Pace((ANN, "shop.test"), 1.0, 2, "new worker"))
    assert [(each.key[0], each.rate) for each in store.paces()[0]] == [(OLD_LABEL, 1.0)]


def test_logins_whose_keys_would_collide_are_stored_apart(store):
    run = Run("user18856:pw", "user61909:pw")
    for label in run.labels:
        disable(for_crawl(store, run.config.labels), label)
    first, second = disabled(store)
    assert (first[:20], len(first)) == (second[:20], 28)

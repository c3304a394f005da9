import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "scrapy_proxycool"
FRAMEWORKS = {"scrapy", "twisted"}
IO_AND_TIME = {"asyncio", "datetime", "logging", "pathlib", "socket", "threading", "time"}

# A part may import only from the layers below its own. Parts that are not named are the top one.
LAYERS = [
    {"core"},
    {"errors", "signals"},
    {"doors"},
    {"compat"},
    {"classify"},
    {"lists", "stores"},
    {"handlers"},
    {"config"},
    {"crawl"},
]
VALUES = {
    "bulk",
    "content",
    "endpoint",
    "labels",
    "events",
    "outcome",
    "policy",
    "recent",
    "states",
    "values",
}
CORE_ONLY = {
    "lease": {
        *("answer", "gates", "generations", "pace_cuts", "probed", "proxy", "rings", "route"),
        *("session", "site", "is_test", "is_current", "is_stale", "expires"),
        *("replica", "sighting", "vouched_for"),
    },
    "page": {"barred", "barred_until", "lane", "stall", "via", "waiting_since"},
}


@cache
def modules():
    return {
        path.relative_to(PACKAGE).with_suffix("").parts: ast.parse(path.read_text())
        for path in PACKAGE.rglob("*.py")
    }


def imports(module):
    """Each imported name in full, as a list of its parts."""
    package = ".".join([PACKAGE.name, *module[:-1]])
    for node in ast.walk(modules()[module]):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*source.split("."), alias.name] for alias in node.names)


def own_imports():
    found = [
        (module, name[1:])
        for module in modules()
        for name in imports(module)
        if name[0] == PACKAGE.name and name[1:]
    ]
    assert (("middleware",), ["core", "pool", "Lease"]) in found
    return found


def layer(part):
    return next((index for index, parts in enumerate(LAYERS) if part in parts), len(LAYERS))


def test_dependencies_point_one_way():
    upward = [
        (module, name)
        for module, name in own_imports()
        if name[0] != module[0] and layer(name[0]) >= layer(module[0]) < len(LAYERS)
    ]
    assert upward == []


def test_core_has_no_import_circle():
    """Imports for types alone count too."""
    graph = {module: set() for module in modules() if module[0] == "core"}
    for module, name in own_imports():
        if module in graph:
            graph[module] |= {tuple(name), tuple(name[:-1])} & graph.keys()
    assert {("core", "account"), ("core", "waiting", "dispatch")} <= graph["core", "pool"]
    TopologicalSorter(graph).prepare()  # raises CycleError, which names the circle


def test_only_the_pool_and_the_values_are_imported_from_the_core():
    used = {name[1] for module, name in own_imports() if name[0] == "core" != module[0]}
    assert used - VALUES == {"pool"}


@pytest.mark.parametrize(
    ("part", "forbidden"),
    [("core", FRAMEWORKS | IO_AND_TIME), ("lists", FRAMEWORKS), ("stores", FRAMEWORKS)],
)
def test_lower_parts_do_without_the_frameworks(part, forbidden):
    found = {name[0] for module in modules() if module[0] == part for name in imports(module)}
    assert "dataclasses" in found
    assert found & forbidden == set()


def test_top_of_the_package_has_few_files():
    assert len([path for path in PACKAGE.iterdir() if path.is_file()]) <= 12


def test_nothing_outside_the_core_reaches_through_a_lease_a_page_or_the_pool():
    read = {
        (module, ast.unparse(node.value).rpartition(".")[2].lstrip("_"), node.attr)
        for module, tree in modules().items()
        if module[0] != "core"
        for node in ast.walk(tree)
        if isinstance(node, ast.Attribute)
    }
    assert {("lease", "endpoint"), ("pool", "ask")} <= {each[1:] for each in read}
    assert [
        (module, owner, name)
        for module, owner, name in read
        if name in CORE_ONLY.get(owner, ()) or (owner == "pool" and re.match("_[a-z]", name))
    ] == []

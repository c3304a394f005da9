import ast
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[2] / "scrapy_proxycool"
FRAMEWORKS = {"scrapy", "twisted"}
IO_AND_TIME = {"asyncio", "datetime", "logging", "pathlib", "socket", "threading", "time"}


def imports(folder):
    for path in (PACKAGE / folder).glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                yield "." * node.level + (node.module or "").partition(".")[0]


@pytest.mark.parametrize(
    ("folder", "forbidden", "relatives"),
    [
        ("core", FRAMEWORKS | IO_AND_TIME, set()),
        ("lists", FRAMEWORKS, {"..core"}),
        ("stores", FRAMEWORKS, {"..core"}),
    ],
)
def test_dependencies_point_one_way(folder, forbidden, relatives):
    found = set(imports(folder))
    assert "dataclasses" in found
    assert found.isdisjoint({*forbidden, "scrapy_proxycool"})
    assert {name for name in found if name.startswith(".")} == relatives

"""Reads the README, the changelog and the pages under docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
_EXAMPLES = {
    f"{page.stem}_{number}": code
    for page in PAGES
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL))
}
# Every example is of one of these kinds.
TEST_EXAMPLES = {name: code for name, code in _EXAMPLES.items() if "def test_" in code}
SETTINGS_EXAMPLES = {name: code for name, code in _EXAMPLES.items() if "Spider):" not in code}
SPIDER_EXAMPLES = {
    name: code for name, code in _EXAMPLES.items() if name not in TEST_EXAMPLES | SETTINGS_EXAMPLES
}


def rows(name, heading):
    """The first table under a heading, each row as a dict by column."""
    section = (ROOT / f"docs/{name}.md").read_text().split(f"# {heading}\n", 1)[1]
    table = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0]
    columns, _, *body = (
        [cell.strip() for cell in line[1:-1].split("|")] for line in table.splitlines()
    )
    return [dict(zip(columns, cells, strict=True)) for cells in body]

"""The pages at the root and in docs/: their Python runs, and their links lead somewhere."""

import importlib.util
import re

import pytest

from ..support import ROOT, python

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PAGES += [ROOT / name for name in ("CHANGELOG.md", "CONTRIBUTING.md", "SECURITY.md")]
FENCE = re.compile(r"^(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$", re.MULTILINE | re.DOTALL)


def program(text):
    """A page's Python blocks as one script, each line under its number in the page."""
    script = ""
    for block in FENCE.finditer(text):
        if block["language"] in ("python", "py"):
            script += "\n" * (text.count("\n", 0, block.start("code")) - script.count("\n"))
            script += re.sub(f"(?m)^{block['indent']}", "", block["code"])
    return script


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text("utf-8")))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", page.read_text("utf-8")))
    return [link for link in re.findall(r"\]\(([^)\s]+)", prose) if not re.match(r"\w+:", link)]


def broken_links(page):
    broken = []
    for link in links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    return broken


def run_page(page, device, tmp_path):
    script = program(page.read_text("utf-8"))
    for peer in re.findall(r"(?m)^(?:import|from) (torch|jax|sklearn)\b", script):
        if not importlib.util.find_spec(peer):
            pytest.skip(f"{peer} is not installed")
    # In a new interpreter and an empty folder, since a page may register ops or write files.
    runner = f"import os; os.chdir({str(tmp_path)!r}); exec(compile({script!r}, {str(page)!r}, 'exec'))"
    return python(runner, GPUTENSOR_DEVICE=str(device))


# ci/test-tensorflow runs the page that needs TensorFlow.
RUN_HERE = [page for page in PAGES if program(page.read_text("utf-8")) and page.name != "tensorflow.md"]


@pytest.mark.parametrize("page", RUN_HERE, ids=lambda page: page.name)
def test_the_code_runs(page, device, tmp_path):
    done = run_page(page, device, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert broken_links(page) == []


def test_the_readme_lists_every_page():
    assert {page.relative_to(ROOT).as_posix() for page in PAGES[1:]} <= set(links(PAGES[0]))


def test_every_python_block_is_found():
    text = "```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = a\n  ```\n"
    assert program(text) == "\na = 1\n\n\n\n\n\n\nb = a\n"


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `top`\n[a](#the-top) [`b`](page.md#end) [c](gone.md) [d](https://example.org) `f[0](x)`\n")
    assert broken_links(page) == ["page.md#end", "gone.md"]

"""The generated reference pages are current."""

import runpy
from pathlib import Path

import pytest

DOCS_DIRECTORY = Path(__file__).parent.parent / "docs"


@pytest.fixture(scope="module")
def rendered_pages():
    return runpy.run_path(str(DOCS_DIRECTORY / "make_reference.py"))["render_pages"]()


@pytest.mark.parametrize("file_name", ["api.md", "cli.md"])
def test_reference_page_equals_the_generated_text(rendered_pages, file_name):
    stored_text = (DOCS_DIRECTORY / "reference" / file_name).read_text(encoding="utf-8")
    assert stored_text == rendered_pages[file_name], "Run `make docs`."

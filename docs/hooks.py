"""MkDocs hooks that bring into the site the files that lie outside docs/.

Links in the pages are written to work in a clone. In the site, the README is the home page, and
the changelog and every other file that a page links to stand beside the pages.
"""

import re
from pathlib import Path
from typing import Any

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files

ROOT = Path(__file__).parents[1]
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#]+)")


def _name_in_site(path: str) -> str:
    return "index.md" if path == "README.md" else path


def on_files(files: Files, config: MkDocsConfig) -> None:
    paths = {"README.md", "CHANGELOG.md"}
    for page in files.documentation_pages():
        paths.update(OUTSIDE_LINK.findall(page.content_string))
    for path in sorted(paths):
        files.append(File.generated(config, _name_in_site(path), abs_src_path=str(ROOT / path)))


def on_page_markdown(markdown: str, **_: Any) -> str:
    markdown = OUTSIDE_LINK.sub(lambda link: f"]({_name_in_site(link[1])}", markdown)
    return markdown.replace("](docs/", "](")

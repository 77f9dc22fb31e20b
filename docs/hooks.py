"""MkDocs hooks: the README is the front page, and a public name that the reference lacks fails a strict build."""

import ast
import logging
import re
from collections.abc import Iterator
from pathlib import Path

DOCS = Path(__file__).resolve().parent
README = DOCS.parent / "README.md"
LINK = re.compile(r"(?P<image>!?)\[(?P<text>[^\[\]]*)\]\((?!\w+:)(?P<path>[^)#\s]+)(?P<anchor>#[^)]*)?\)")


def on_page_markdown(markdown: str, page, **_) -> str:
    source = README if page.file.src_uri == "index.md" else Path(page.file.abs_src_path)

    def relink(link: re.Match) -> str:
        target = (source.parent / link["path"]).resolve()
        if target == README:
            target = DOCS / "index.md"
        if target.is_relative_to(DOCS):
            path = "../" * page.file.src_uri.count("/") + target.relative_to(DOCS).as_posix()
            return f"{link['image']}[{link['text']}]({path}{link['anchor'] or ''})"
        if link["image"] or not target.exists():
            return link[0]  # MkDocs reports it
        # The rest of the repository is not on the site, so the reader gets the path.
        path = target.relative_to(DOCS.parent).as_posix()
        return f"`{path}`" if link["text"].strip("`/") == path else f"{link['text']} (`{path}`)"

    return LINK.sub(relink, README.read_text(encoding="utf-8") if source == README else markdown)


def public_names(package: str) -> Iterator[str]:
    """What `__all__` lists, and so on in each package that it lists. Read from the source, to spare importing JAX."""
    file = DOCS.parent.joinpath(*package.split("."), "__init__.py")
    for statement in ast.parse(file.read_bytes()).body if file.exists() else ():
        if isinstance(statement, ast.Assign) and ast.unparse(statement.targets[0]) == "__all__":
            for name in ast.literal_eval(statement.value):
                yield f"{package}.{name}"
                yield from public_names(f"{package}.{name}")


def on_post_build(config) -> None:
    pages = "".join(page.read_text(encoding="utf-8") for page in Path(config.site_dir, "reference").rglob("*.html"))
    for name in public_names("fedjax_sim"):
        if f'id="{name}"' not in pages:
            logging.getLogger("mkdocs.hooks").warning("The API reference lacks %s. Has it a docstring?", name)

"""The templates of the offline pages."""

import base64
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    return _pages().get_template(template).render(**values)


@cache
def _pages() -> Environment:
    pages = Environment(loader=PackageLoader("hepatree", "report"), autoescape=True, undefined=StrictUndefined)
    pages.filters["percent"] = "{:.0%}".format
    return pages


def as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()

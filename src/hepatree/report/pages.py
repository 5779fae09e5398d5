"""The templates of the offline pages."""

import base64
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined


def render(template: str, **values: Any) -> str:
    pages = Environment(loader=PackageLoader("hepatree", "report"), autoescape=True, undefined=StrictUndefined)
    pages.filters["percent"] = "{:.0%}".format
    return pages.get_template(template).render(**values)


def as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()

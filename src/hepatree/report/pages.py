"""The templates of the offline pages."""

import base64
import io
import zipfile
import zlib
from functools import cache
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from hepatree.geometry.voxels import Array


def render(template: str, **values: Any) -> str:
    return _pages().get_template(template).render(**values)


@cache
def _pages() -> Environment:
    pages = Environment(loader=PackageLoader("hepatree", "report"), autoescape=True, undefined=StrictUndefined)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    pages.filters["percent"] = "{:.0%}".format
    return pages


def as_text(content: bytes) -> str:
    return base64.b64encode(content).decode()


def packed(values: Array, kind: str) -> dict[str, str]:
    """An array for viewer.js to unpack. `kind` names a JavaScript array, such as Uint16."""
    content = np.ascontiguousarray(values, dtype=np.dtype(kind.lower()).newbyteorder("<")).tobytes()
    return {"kind": f"{kind}Array", "deflated": as_text(zlib.compress(content, 1))}


@cache
def three_js() -> str:
    """three.js and its trackball controls, which trimesh carries for its own viewer, less that viewer's code."""
    from trimesh import resources

    with zipfile.ZipFile(io.BytesIO(resources.get_bytes("templates/viewer.zip"))) as archive:
        page = archive.read("viewer.html.template").decode()
    return page[page.index("<script>") + len("<script>") : page.index("var camera")]

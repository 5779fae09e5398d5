"""An audit as one offline page."""

import base64
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from hepatree.io.files import atomic
from hepatree.repair.records import Audit

PICTURES = "pictures"
PICTURES_PER_CASE = 10
# However many cases there are, the page stays at a few megabytes.
MAX_SHOWN = 100


def write_report(audit: Audit, folder: Path, path: Path) -> None:
    findings = audit.findings
    pictured = {each.id for record in audit.records for each in record.findings[:PICTURES_PER_CASE]}
    shown = []
    for finding in [each for each in findings if each.id in pictured][:MAX_SHOWN]:
        picture = folder / finding.case / PICTURES / f"{finding.id}.jpg"
        shown.append((finding, base64.b64encode(picture.read_bytes()).decode() if picture.exists() else None))
    pages = Environment(loader=PackageLoader("hepatree", "report"), autoescape=True, undefined=StrictUndefined)
    pages.filters["percent"] = "{:.0%}".format
    with atomic(path) as partial:
        page = pages.get_template("audit.html").render(audit=audit, shown=shown, total=len(findings))
        partial.write_text(page, encoding="utf-8")

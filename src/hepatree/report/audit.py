"""An audit as one offline page."""

from pathlib import Path

from hepatree.io.files import atomic_file
from hepatree.repair.records import PICTURES, PICTURES_PER_CASE, Audit
from hepatree.report.pages import as_text, render

# However many cases there are, the page stays at a few megabytes.
MAX_SHOWN = 100


def write_report(audit: Audit, folder: Path, path: Path) -> None:
    findings = audit.findings
    pictured = {each.id for record in audit.records for each in record.findings[:PICTURES_PER_CASE]}
    shown = []
    for finding in [each for each in findings if each.id in pictured][:MAX_SHOWN]:
        picture = folder / finding.case / PICTURES / f"{finding.id}.jpg"
        shown.append((finding, as_text(picture.read_bytes()) if picture.exists() else None))
    with atomic_file(path) as partial:
        partial.write_text(render("audit.html", audit=audit, shown=shown, total=len(findings)), encoding="utf-8")

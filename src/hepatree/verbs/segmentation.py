"""What `segment` returns."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from PIL import Image

from hepatree.anatomy.liver_anatomy import SUMMARY_FILE, LiverAnatomy, mask_digest
from hepatree.export.scene import Scene
from hepatree.geometry.volume import Volume
from hepatree.io.files import PathLike, atomic_files
from hepatree.io.masks import load_mask
from hepatree.io.volumes import as_source
from hepatree.planning.summary import Provenance, summarise
from hepatree.report.picture import draw_preview
from hepatree.report.text import summary_lines
from hepatree.structures import LIVER, SEGMENTS, TRUNKS, TUMOURS, VESSELS
from hepatree.verbs.corrections import scan_digest


@dataclass(frozen=True, eq=False, repr=False)
class Segmentation:
    """The masks are on the CT's own grid. The summary follows any change to them."""

    vessels: Volume
    liver: Volume
    other_masks: Mapping[str, Volume]
    _scan: Volume | Callable[[], Volume]  # A result that was skipped reads its scan only if it is needed.
    _anatomy: LiverAnatomy  # As it was when it was measured.
    _digests: Mapping[str, str]
    _summary: dict[str, Any]

    @classmethod
    def of(cls, anatomy: LiverAnatomy, summary: dict[str, Any], scan: Volume | Callable[[], Volume]) -> Self:
        others = {name: mask for name, mask in anatomy.masks.items() if name not in (VESSELS, LIVER)}
        # Without the DICOM headers, which name the patient.
        scan = Volume(scan.data, scan.grid) if isinstance(scan, Volume) else scan
        return cls(anatomy.vessels, anatomy.liver, others, scan, anatomy, anatomy.digests, summary)

    @property
    def trunks(self) -> Volume | None:
        """A model that does not tell the trees apart gives none."""
        return self.other_masks.get(TRUNKS)

    @property
    def tumours(self) -> Volume | None:
        """A result of format version 1 has none, and no segments either."""
        return self.other_masks.get(TUMOURS)

    @property
    def segments(self) -> Volume | None:
        return self.other_masks.get(SEGMENTS)

    @property
    def summary(self) -> dict[str, Any]:
        return self.current()[1]

    def save(self, out: PathLike) -> None:
        """Write the masks and the summary. For the other files, give `segment` a folder."""
        anatomy, summary = self.current()
        with atomic_files(Path(out), last=SUMMARY_FILE) as folder:
            anatomy.save(folder, summary)

    def preview(self) -> Image.Image:
        """The picture of preview.png."""
        anatomy, summary = self.current()
        return draw_preview(self._ct, Scene(anatomy), summary)

    @cached_property
    def _ct(self) -> Volume:
        return self._scan if isinstance(self._scan, Volume) else self._scan()

    def current(self) -> tuple[LiverAnatomy, dict[str, Any]]:
        """The anatomy and its summary, with any changes to the masks."""
        before = self._anatomy
        masks = {LIVER: self.liver, VESSELS: self.vessels, **self.other_masks}
        if all(
            mask is before.masks.get(name) and mask_digest(mask) == self._digests[name] for name, mask in masks.items()
        ):
            return before, self._summary
        masks = {name: load_mask(name, as_source(mask), before.liver.grid) for name, mask in masks.items()}
        anatomy = LiverAnatomy.of(masks, before.two_trees or None)
        if not (edited := anatomy.edited_since(self._summary)):
            return before, self._summary
        anatomy, ct = replace(anatomy, given=before.given | edited), self._ct
        return anatomy, summarise(anatomy, ct, Provenance.from_summary(self._summary, scan_digest(ct)))

    def _repr_png_(self) -> bytes:
        self.preview().save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    def __repr__(self) -> str:
        return summary_lines("Segmentation", self.summary)

"""Noticing that an input has changed, without reading it."""

import uuid
from pathlib import Path

from hepatree.errors import naming
from hepatree.geometry.volume import Volume
from hepatree.io.archives import on_disk, walk
from hepatree.io.ircadb import TreeMasks
from hepatree.io.volumes import Labels, PickedLabels


def source_identity(source: Labels | None) -> str | None:
    """What must be unchanged for work done on a volume to be used again: its path, and its files' sizes and times."""
    if source is None:
        return None
    if isinstance(source, PickedLabels):
        return str([source.values, *map(source_identity, source.files)])
    if isinstance(source, TreeMasks):
        return str([source_identity(path) for path in (*source.liver, *source.portal, *source.hepatic)])
    if isinstance(source, Volume) or (path := on_disk(Path(source))) is None:
        return uuid.uuid4().hex
    files = [path]
    if path.is_dir():
        with naming(path):
            files = [file.path for file in walk(path, enter=lambda _: False)]
    elif path.suffix.lower() in (".mhd", ".nhdr"):  # The voxels lie beside these.
        files = sorted(each for each in path.parent.iterdir() if each.name.startswith(f"{path.stem}."))
    stamps = (f"{status.st_size} {status.st_mtime_ns}" for status in map(Path.stat, files))
    return " ".join([str(Path(source).resolve()), *stamps])

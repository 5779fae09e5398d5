"""Tensors with a JSON description in one safetensors file. Nothing is ever unpickled."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from hepatree import __version__
from hepatree.errors import InputError
from hepatree.io.files import atomic_file

FORMAT_VERSION = 3


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], description: Mapping[str, Any]) -> None:
    metadata = {
        "kind": kind,
        "format_version": str(FORMAT_VERSION),
        "hepatree_version": __version__,
        "description": json.dumps(description),
    }
    with atomic_file(path) as partial:
        partial.write_bytes(save({name: t.detach().cpu().contiguous() for name, t in tensors.items()}, metadata))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not path.is_file():
        raise InputError(f"{path}: no such file")
    try:
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("kind") != kind:
                raise InputError(f"{path}: this is not a hepatree {kind}")
            if metadata.get("format_version") not in [str(n) for n in range(1, FORMAT_VERSION + 1)]:
                raise InputError(
                    f"{path}: it has format version {metadata.get('format_version')}, and this hepatree reads "
                    f"versions up to {FORMAT_VERSION}. Upgrade hepatree"
                )
            names = file.keys()
            return {name: file.get_tensor(name).clone() for name in names}, json.loads(metadata["description"])
    except (SafetensorError, KeyError, json.JSONDecodeError) as error:
        raise InputError(f"{path}: this is not a hepatree {kind}, or it is damaged ({error})") from error

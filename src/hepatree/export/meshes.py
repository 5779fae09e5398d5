"""STL files in DICOM's LPS millimetres, which is how 3D Slicer reads a model, and a GLB file as glTF defines it."""

from pathlib import Path
from typing import Any

import numpy as np

from hepatree.export.scene import Scene
from hepatree.geometry.grid import LPS
from hepatree.geometry.surfaces import Surface, as_trimesh
from hepatree.structures import Structure

GLB_FILE = "model.glb"
_STL_HEADER = b"hepatree, millimetres, SPACE=LPS".ljust(80)
_ENVELOPE_OPACITY = 0.25
# From RAS+ to the axes of glTF 2.0, section 3.4: x to the patient's left, y up, and z to the front.
_TO_GLTF = np.array([[-1, 0, 0], [0, 0, 1], [0, 1, 0]])


def stl_file(structure: Structure) -> str:
    return f"{structure.name}.stl"


def write_stl(surface: Surface, path: Path) -> None:
    # This change of axes is a rotation, as is that for glTF, so the faces still turn outward.
    stl = as_trimesh(surface.vertices_mm * LPS, surface.faces).export(file_type="stl")
    path.write_bytes(_STL_HEADER + stl[len(_STL_HEADER) :])


def write_meshes(scene: Scene, folder: Path) -> None:
    import trimesh

    model: Any = trimesh.Scene()
    for structure, surface in scene.surfaces.items():
        write_stl(surface, folder / stl_file(structure))
        mesh = as_trimesh((surface.vertices_mm - scene.corners_mm.mean(axis=0)) @ _TO_GLTF.T / 1000, surface.faces)
        material = trimesh.visual.material.PBRMaterial(
            name=structure.title,
            # glTF's colours are linear.
            baseColorFactor=[
                *((each / 255) ** 2.2 for each in structure.colour),
                _ENVELOPE_OPACITY if structure.is_envelope else 1,
            ],
            alphaMode="BLEND" if structure.is_envelope else "OPAQUE",
            metallicFactor=0.0,
            roughnessFactor=0.5,
        )
        mesh.visual = trimesh.visual.TextureVisuals(material=material)
        mesh.vertex_normals = surface.normals @ _TO_GLTF.T
        model.add_geometry(mesh, node_name=structure.name, geom_name=structure.name)
    (folder / GLB_FILE).write_bytes(model.export(file_type="glb", include_normals=True))

"""STL and GLB files, in DICOM's LPS millimetres, which is how 3D Slicer reads a model."""

from pathlib import Path
from typing import Any

from hepatree.export.scene import COLOURS, TITLES, Scene
from hepatree.volume import LPS

GLB_FILE = "model.glb"
_STL_HEADER = b"hepatree, millimetres, SPACE=LPS".ljust(80)
_LIVER_OPACITY = 0.25


def write_meshes(scene: Scene, folder: Path) -> None:
    import trimesh

    model: Any = trimesh.Scene()
    for name, surface in scene.surfaces.items():
        # Two flips are a rotation, so the faces still turn outward.
        mesh: Any = trimesh.Trimesh(surface.vertices_mm * LPS, surface.faces, process=False)
        (folder / f"{name}.stl").write_bytes(_STL_HEADER + trimesh.exchange.stl.export_stl(mesh)[len(_STL_HEADER) :])
        material = trimesh.visual.material.PBRMaterial(
            name=TITLES[name],
            # glTF's colours are linear.
            baseColorFactor=[
                *((each / 255) ** 2.2 for each in COLOURS[name]),
                _LIVER_OPACITY if name == "liver" else 1,
            ],
            alphaMode="BLEND" if name == "liver" else "OPAQUE",
            metallicFactor=0.0,
            roughnessFactor=0.5,
        )
        mesh.visual = trimesh.visual.TextureVisuals(material=material)
        mesh.vertex_normals = surface.normals * LPS
        model.add_geometry(mesh, node_name=name, geom_name=name)
    (folder / GLB_FILE).write_bytes(model.export(file_type="glb", include_normals=True))

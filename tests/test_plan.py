"""Resections of the liver of box_liver.py, whose figures are worked out by hand, and of phantoms."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from box_liver import box_liver
from shapes import restack

import hepatree
from hepatree import InputError, Volume, read_volume, write_volume
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.voxels import voxels_of
from hepatree.metrics.overlap import overlap
from hepatree.phantom.anatomy import true_territory
from hepatree.planning.cells import divide
from hepatree.planning.removal import Removal
from hepatree.planning.territories import Territories
from hepatree.verbs.phantoms import write_case

LESIONS_ML = (2.14, 0.52)


@pytest.fixture(scope="module")
def result(box_result):
    return hepatree.segment(box_result.with_name("given") / "ct.nii.gz", from_=box_result, unchecked=True)


def branch_of(folder, vein):
    with (folder / "branches.csv").open() as file:
        return next(row["branch"] for row in csv.DictReader(file) if row["vein"] == vein)


def test_a_right_hepatectomy_by_hand(box_result, run):
    code, printed = run("plan", box_result, "--remove", "right-hepatectomy", "--height", 180, "--weight", 80, "--json")
    plan = json.loads(printed)
    remnant_ml = 1024 - 480 - LESIONS_ML[1]
    assert (code, plan["removed_ml"], plan["remnant_ml"]) == pytest.approx((0, 480, remnant_ml), abs=0.1)
    assert plan["remnant_share"] == pytest.approx(remnant_ml / (1024 - sum(LESIONS_ML)), abs=1e-3)
    # That body has a surface of exactly 2 m².
    assert plan["standardised_share"] == pytest.approx(remnant_ml / 1740.15, abs=1e-3)
    first, second = plan["tumours"]
    assert (first["removed"], first["margin_mm"]) == (True, pytest.approx(12, abs=0.5))
    assert (second["removed"], second["status"], second["margin_mm"]) == (False, "left", None)
    assert {"right_portal", "right_hepatic"} <= set(plan["veins_divided"])
    assert not {"left_portal", "main_portal", "left_hepatic"} & set(plan["veins_divided"])


@pytest.mark.parametrize(("spacing", "order"), [((0.8, 0.8, 2.5), (2, 0, 1)), ((2, 1, 4), (1, 2, 0))])
def test_the_figures_hold_on_other_grids(spacing, order, tmp_path):
    ct, masks = box_liver(spacing)
    write_case(tmp_path, restack(ct, order, (1, 0, 1)), **masks)
    result = hepatree.segment(tmp_path / "ct.nii.gz", from_=tmp_path, unchecked=True)
    plan = hepatree.plan(result, remove="8").resection
    assert plan.removed_ml == pytest.approx(128, abs=0.1)
    # Segment 7 begins 14 mm behind the lesion's centre.
    assert plan.tumours[0].margin_mm == pytest.approx(14 - 8, abs=max(spacing[:2]))


def test_a_wedge_is_the_lesion_with_its_margin(result):
    plan = hepatree.plan(result, remove="tumour:2", margin=7).resection
    assert plan.removed_ml == pytest.approx(4 / 3 * np.pi * 1.2**3, rel=0.04)
    assert [(each.status, each.margin_mm) for each in plan.tumours] == [("left", None), ("removed", 7)]


def test_a_cut_through_a_lesion_has_no_margin():
    ct, masks = box_liver((2, 2, 2))
    masks["tumours"].data[40:50, 40:44, 40:44] = 1
    del masks["trunks"]
    plan = hepatree.plan(hepatree.segment(ct, unchecked=True, **masks), remove="left-hepatectomy").resection
    assert (plan.tumours[1].status, plan.tumours[1].removed, plan.tumours[1].margin_mm) == ("cut through", False, 0)


def test_what_hangs_from_a_divided_vein_loses_its_inflow_or_its_drainage(result):
    # The left portal vein and the left hepatic vein both pass through segment 4, on their way to segments 2 and 3.
    medial = hepatree.plan(result, remove="4").resection
    assert {"left_portal", "middle_hepatic", "left_hepatic"} <= set(medial.veins_divided)
    assert 240 < medial.ischaemic_ml < 340
    assert medial.congested_ml > 230
    lateral = hepatree.plan(result, remove="left-lateral-sectionectomy").resection
    assert lateral.ischaemic_ml < 70
    assert lateral.congested_ml < 50


def test_a_branch_takes_its_territory_and_the_two_remnants_are_compared(result, box_result):
    plan = hepatree.plan(result, remove=f"branch:{branch_of(box_result, 'right_portal')}")
    assert plan.resection.remnant_ml == plan.resection.territory_remnant_ml
    assert plan.resection.remnant_ml == pytest.approx(
        hepatree.plan(result, remove="5-8").resection.territory_remnant_ml, rel=0.1
    )
    assert (plan.resection.veins_divided[0], plan.resection.ischaemic_ml) == ("right_portal", 0)
    assert "differ" not in repr(plan)
    # No portal branch leads into the caudate lobe here, so as a territory its 6% of the liver do not exist.
    assert "differ by more than 5 points" in repr(hepatree.plan(result, remove="1"))


def test_without_a_removal_the_sufficient_operations_are_listed_by_remnant(box_result):
    ct, masks = box_liver((2, 2, 2))
    masks["tumours"].data[:45] = 0
    del masks["trunks"]
    result = hepatree.segment(ct, unchecked=True, **masks)
    assert list(hepatree.plan(result, margin=10).operations) == [
        "bisegmentectomy-7,8",
        "right-hepatectomy",
        "right-trisectionectomy",
    ]
    assert next(iter(hepatree.plan(result, margin=5).operations)) == "segmentectomy-8"
    assert "No standard operation" in repr(hepatree.plan(box_result))
    assert "20% in a healthy liver" in repr(hepatree.plan(result))


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("Right Hemihepatectomy + 1", "1 5 6 7 8"),
        ("extended-left-hepatectomy", "2 3 4a 4b 5 8"),
        ("4b, 5", "4b 5"),
        ("IVa,VIII", "4a 8"),
        ("segmentectomy-7+branch:12+Tumor:3,1", "7 branch:12 tumour:1 tumour:3"),
    ],
)
def test_how_a_removal_is_written(text, keys):
    assert Removal.parse(text).keys == keys.split()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"remove": "9"}, "--remove takes"),
        ({"remove": "5+"}, "--remove takes"),
        ({"remove": "1-8"}, "leaves no liver"),
        ({"remove": "tumour:3"}, "no lesion 3"),
        ({"remove": "branch:0"}, "no portal branch 0"),
        ({"remove": "branch:900"}, "no portal branch 900"),
        ({"margin": -1}, "--margin"),
        ({"margin": float("nan")}, "--margin"),
        ({"height": 180}, "both"),
        ({"height": 1.8, "weight": 80}, "120 to 250 cm"),
    ],
)
def test_a_mistake_is_named(result, options, cause):
    with pytest.raises(InputError, match=cause):
        hepatree.plan(result, **options)


def test_the_files_of_a_plan_are_written_without_torch_and_never_overwritten(box_result, tmp_path):
    script = "import hepatree, sys; hepatree.plan(*sys.argv[1:], remove='2,3'); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, box_result, tmp_path], check=True)
    mask, segments = read_volume(tmp_path / "plan.nii.gz"), read_volume(box_result / "segments.nii.gz").data
    assert np.array_equal(mask.data, np.where(np.isin(segments, (2, 3)), 2, segments > 0))
    assert trimesh.load(tmp_path / "removed.stl").volume == pytest.approx(256_000, rel=0.02)
    assert json.loads((tmp_path / "plan.json").read_text())["removed_ml"] == 256
    with pytest.raises(InputError, match="exists already"):
        hepatree.plan(box_result, tmp_path, remove="2")


def test_a_plan_follows_edited_masks_and_says_so(box_result, tmp_path):
    folder = shutil.copytree(box_result, tmp_path / "out")
    segments = read_volume(folder / "segments.nii.gz")
    write_volume(
        Volume(np.where(segments.data == 1, 2, segments.data).astype(np.uint8), segments.grid),
        folder / "segments.nii.gz",
    )
    plan = hepatree.plan(folder, remove="2")
    assert plan.resection.removed_ml == 128 + 64
    assert "edited" in repr(plan)
    with pytest.raises(InputError, match="one of its cases"):
        hepatree.plan(tmp_path)


def test_a_branchs_territory_is_that_of_the_phantoms_whole_tree(phantom):
    """The truth is the liver nearest to the ends of that branch's twigs, most of which no scan shows."""
    anatomy = LiverAnatomy.of({name: getattr(phantom, name) for name in ("liver", "vessels", "trunks", "segments")})
    portal, liver = Territories.portal(anatomy), anatomy.cropped["liver"]
    voxels, graph = voxels_of(liver.data)[::23], portal.tree.graph
    scores = []
    for name in ("right_portal", "left_portal", "right_anterior_portal", "right_posterior_portal"):
        path = graph.path(graph.branch_of_point[anatomy.veins[name].points[3]])
        point = path[len(path) // 2]
        number = anatomy.branch_numbers[portal.tree][graph.branch_of_point[point]]
        cells = divide(anatomy, portal, Removal(branches=frozenset([number])), 0)
        found = cells.taken_by[f"branch:{number}"][cells.labels.data[tuple(voxels.T)]]
        true = true_territory(phantom.portal, graph.points_mm[point], liver.grid.to_mm(voxels))
        scores.append(overlap(found, true).dice)
    assert np.mean(scores) > 0.85
    assert min(scores) > 0.75

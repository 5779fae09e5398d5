"""Trees hang from their roots, and a scan's phase is measured."""

import csv
from dataclasses import astuple, replace

import numpy as np
import pytest
from formats import save, slices_of
from scipy import ndimage
from shapes import PLAIN_LOOK, in_a_body, positions, restack, rod

from hepatree import Grid, InputError, Volume, evaluate, segment
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.anatomy.rooting import Candidates, rooted_trees
from hepatree.export.centrelines import write_centrelines
from hepatree.inference.phase import measure_aorta_hu
from hepatree.metrics.overlap import overlap
from hepatree.metrics.rooted import wholeness
from hepatree.phantom.scanner import make_phantom
from hepatree.planning.summary import Provenance, summarise
from hepatree.structures import CAVA, HEPATIC, PORTAL

GRID = Grid.upright((90, 50, 24), 1.25)
PORTAL_ROD, HEPATIC_ROD = ((5, 15, 14), (100, 15, 14)), ((5, 45, 14), (100, 45, 14))


def rooted(log_odds, hepatic_log_odds):
    """Two parallel veins, whose left ends are the roots."""
    voxels = np.argwhere(log_odds > -3)
    x, y, _ = GRID.to_mm(voxels).T
    roots = ((x < 10) * np.where(y < 30, PORTAL, HEPATIC)).astype(np.uint8) * (log_odds[tuple(voxels.T)] > 0)
    trees = np.zeros(GRID.shape, np.uint8)
    trees[tuple(voxels.T)] = rooted_trees(
        Candidates(GRID, voxels, log_odds[tuple(voxels.T)], hepatic_log_odds[tuple(voxels.T)], roots)
    )
    return trees


def test_a_branch_follows_its_root_against_its_own_evidence_and_a_thin_contact():
    x, y, _ = np.moveaxis(positions(GRID), -1, 0)
    portal, hepatic = rod(GRID, *PORTAL_ROD, 4), rod(GRID, *HEPATIC_ROD, 4)
    contact = rod(GRID, (80, 15, 14), (80, 45, 14), 1)
    trees = rooted(np.where(portal | hepatic | contact, 5.0, -9), np.where((y > 30) | (x > 70), 2.0, -3))
    assert (trees[portal] == PORTAL).all()
    assert (trees[hepatic] == HEPATIC).all()


@pytest.mark.parametrize(("gap_log_odds", "radius_mm", "pieces"), [(-1, 3, 1), (-9, 3, 2), (-9, 1.5, 1)])
def test_a_gap_is_bridged_only_where_the_image_shows_vessel(gap_log_odds, radius_mm, pieces):
    x = positions(GRID)[..., 0]
    vein, gap = rod(GRID, *PORTAL_ROD, radius_mm), (x > 55) & (x < 63)
    trees = rooted(np.where(vein, np.where(gap, gap_log_odds, 5.0), -9), np.full(GRID.shape, -3.0))
    assert ndimage.label(trees, np.ones((3, 3, 3)))[1] == pieces
    assert trees[gap].any() == (gap_log_odds > -3)
    # What stays apart is kept if it is large, and dropped if it is small.
    assert trees[x > 63].any() == (radius_mm == 3)


def test_centrelines_start_at_the_trunks_outer_end_and_mark_what_is_loose(tmp_path):
    fork = (45, 30, 14)
    veins = rod(GRID, (5, 30, 14), fork, 3.5) | rod(GRID, fork, (85, 50, 14), 4.5) | rod(GRID, fork, (85, 10, 14), 2.5)
    veins |= rod(GRID, (100, 10, 14), (100, 50, 14), 2) | rod(GRID, (65, 40, 14), (65, 40, 20), 1.3)
    liver = positions(GRID)[..., 0] > 25
    masks = {"liver": liver, "vessels": veins & liver, "trunks": veins & ~liver}
    anatomy = LiverAnatomy.of({name: Volume(mask.astype(np.uint8), GRID) for name, mask in masks.items()}, True)
    write_centrelines(anatomy, tmp_path)
    with (tmp_path / "branches.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [(row["generation"], row["loose"]) for row in sorted(rows, key=lambda row: row["loose"])] == [
        *(("1", "0"), ("2", "0"), ("2", "0"), ("1", "1"))
    ]
    assert -float(next(row for row in rows if row["loose"] == "0")["start_l_mm"]) < 8
    summary = summarise(anatomy, Volume(100 + 70 * veins, GRID), Provenance(""))
    # In the liver, 20 mm of stem and two branches of 45 mm hang from the trunk, and 40 mm do not.
    assert summary["trees"]["portal"]["rooted_share"] == pytest.approx(110 / 150, abs=0.03)
    assert "of the portal vein could be traced to the root" in summary["warnings"][-2]


def test_rooted_recall_counts_only_the_largest_piece_with_its_trunks():
    x = positions(GRID)[..., 0]
    vein = rod(GRID, *PORTAL_ROD, 2.5)
    found, gap = Volume(vein & ((x < 70) | (x > 80)), GRID), Volume(vein & (x >= 70) & (x <= 80), GRID)
    assert wholeness(found, None, Volume(vein, GRID)) == pytest.approx((66 / 95, 2, 67 / 89), abs=0.03)
    assert wholeness(found, gap, Volume(vein, GRID)) == (1, 1, 1)


def test_a_phantoms_trees_come_whole_with_their_trunks_and_without_stubs(phantom, tmp_path):
    result = segment(phantom.ct, tmp_path, liver=phantom.liver, also="centrelines", report=False)
    scores = evaluate(tmp_path / "vessels.nii.gz", phantom.vessels).mean
    assert astuple(scores.hepatic) == pytest.approx(astuple(evaluate(result, phantom.vessels).mean.hepatic), abs=1e-3)
    for name, tree in (("portal", scores.portal), ("hepatic", scores.hepatic)):
        assert tree.rooted_recall > 0.65
        assert min(tree.largest_share, result.summary["trees"][name]["rooted_share"]) > 0.95
    for label in (PORTAL, CAVA):
        assert overlap(result.trunks.data == label, phantom.trunks.data == label).dice > 0.4
    assert not (result.trunks.data * result.vessels.data).any()
    with (tmp_path / "branches.csv").open(newline="") as file:
        assert min(float(row["length_mm"]) for row in csv.DictReader(file)) >= 5
    given = segment(phantom.ct, liver=phantom.liver, vessels=phantom.vessels)
    assert overlap(given.trunks.data == CAVA, phantom.trunks.data == CAVA).dice > 0.4


def test_metal_is_not_taken_for_a_vein(phantom):
    middle = phantom.ct.grid.to_mm(np.argwhere(phantom.vessels.data == PORTAL).mean(axis=0))
    stent = rod(phantom.ct.grid, middle, middle + np.array([30, 0, 20]), 4) & (phantom.liver.data > 0)
    found = segment(Volume(np.where(stent, 1500, phantom.ct.data), phantom.ct.grid), liver=phantom.liver)
    assert not found.vessels.data[stent].any()


@pytest.fixture(scope="module")
def phases(phantom):
    """One patient in three phases. The body's aorta has 190 HU."""
    ct, liver, vessels = (restack(each, (0, 1, 2), (True, True, False)) for each in in_a_body(phantom))
    is_aorta = ndimage.binary_opening((np.abs(ct.data - 190) < 50) & (liver.data == 0), iterations=2)
    is_aorta = ndimage.binary_dilation(ndimage.binary_closing(is_aorta, iterations=2), iterations=1) & (ct.data > 100)
    arterial = ct.data - 35 * liver.data.astype(int) - 20 * (vessels.data > 0) + 170 * is_aorta
    scans = {"arterial": arterial, "portal": ct.data, "delayed": ct.data - 15 * liver.data.astype(int) - 70 * is_aorta}
    return {name: Volume(hu.astype(np.int16), ct.grid) for name, hu in scans.items()}, liver


def test_the_aorta_is_measured_and_an_arterial_scan_is_refused_by_name(phases):
    scans, liver = phases
    assert [measure_aorta_hu(scans[name], liver) for name in ("portal", "arterial")] == pytest.approx(
        [190, 360], abs=15
    )
    with pytest.raises(InputError, match="in the arterial phase"):
        segment(scans["arterial"], liver=liver)
    summary = segment(scans["arterial"], liver=liver, unchecked=True).summary
    assert (summary["scan"]["phase"], summary["unchecked"]) == ("arterial", True)
    assert "but for --unchecked: this scan is in the arterial phase" in summary["warnings"][-1]


def test_the_portal_venous_volume_of_a_study_is_taken_unless_there_is_doubt(phases, tmp_path):
    scans, liver = phases
    for number, (name, ct) in enumerate(scans.items(), start=2):
        save(slices_of(ct, SeriesNumber=number), tmp_path / name)
    scan = segment(tmp_path, liver=liver).summary["scan"]
    assert (scan["series"], scan["phase"]) == ("3", "portal venous")
    assert "2 is arterial" in scan["chosen_because"]
    for tags in ({"SeriesNumber": 9}, {"SeriesNumber": 9, "PatientID": "another"}):
        save(slices_of(scans["portal" if len(tags) == 1 else "delayed"], **tags), tmp_path / "more")
        with pytest.raises(InputError, match=r"(?s)holds 4 volumes.*2: arterial.*3: portal venous"):
            segment(tmp_path, liver=liver)


def test_hepatic_veins_that_have_not_filled_are_pointed_out():
    early = make_phantom(np.random.default_rng(4), look=replace(PLAIN_LOOK, hepatic_contrast_hu=5), size=0.7)
    assert any(
        "hepatic veins have not filled" in each for each in segment(early.ct, liver=early.liver).summary["warnings"]
    )


@pytest.mark.parametrize(("touches", "tree"), [(True, HEPATIC), (False, PORTAL)])
def test_a_branch_that_reaches_only_the_other_root_belongs_to_that_tree(touches, tree):
    """It has about 2 ml, and the evidence calls it portal."""
    branch = rod(GRID, (95, 38 if touches else 31, 14), (30, 31, 14), 3)
    hepatic = rod(GRID, *HEPATIC_ROD, 5)
    vessels = rod(GRID, *PORTAL_ROD, 4) | hepatic | branch
    trees = rooted(np.where(vessels, 5.0, -9), np.where(hepatic, 4.0, -4))
    assert (trees[branch] == tree).all()

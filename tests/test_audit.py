import csv
import hashlib
import io
import json
from dataclasses import replace

import numpy as np
import pytest
from browser import chromium, needs_browser, opened, pixels, settle
from scipy import ndimage
from shapes import PLAIN_LOOK, positions, restack, tube_case

from hepatree import Audit, Case, InputError, Volume, apply, audit, read_volume, train, write_volume
from hepatree.anatomy.branches import BranchGraph
from hepatree.geometry.voxels import bounding_box, voxels_of
from hepatree.inference.vessels import VesselEvidence
from hepatree.io.datasets import find_cases
from hepatree.io.findings_csv import read_rejected
from hepatree.io.masks import load_vessels
from hepatree.metrics.overlap import overlap
from hepatree.phantom.scanner import make_phantom
from hepatree.phantom.spoil import LabelNoise, spoil
from hepatree.repair import auditor
from hepatree.repair.faults import FaultKind
from hepatree.repair.records import Noise
from hepatree.report.audit import write_report
from hepatree.verbs import audit as verb
from hepatree.verbs.phantoms import write_case


@pytest.fixture
def check(phantom, tmp_path):
    """Audit the phantom with these labels. Returns the result and the repaired labels."""

    def run(labels):
        labels = labels if isinstance(labels, Volume) else Volume(labels, phantom.ct.grid)
        result = audit([Case("one", phantom.ct, phantom.liver, labels)], tmp_path / "out", quiet=True)
        return result, read_volume(tmp_path / "out/one/vessels.nii.gz").data

    return run


def spoiled(phantom, **noise):
    return spoil(phantom.vessels, phantom.liver, LabelNoise(**noise), np.random.default_rng(0))


def a_large_branch(phantom, tree=1):
    """The graph of a tree, its longest wide branch that has a parent, and all the voxels from there on."""
    voxels = voxels_of(phantom.vessels.data == tree)
    graph = BranchGraph.of(voxels, phantom.ct.grid)
    has_children = np.isin(np.arange(len(graph.branch_parents)), graph.branch_parents)
    chosen = int(
        (graph.branch_lengths_mm * graph.branch_radii_mm * has_children * (graph.branch_parents >= 0)).argmax()
    )
    beyond = np.arange(len(has_children)) == chosen
    for branch, parent in enumerate(graph.branch_parents):
        beyond[branch] |= parent >= 0 and beyond[parent]
    own = beyond[graph.branch_of_point[graph.nearest_points(phantom.ct.grid.to_mm(voxels))]]
    return graph.points_mm[graph.branch_of_point == chosen], tuple(voxels[own].T)


def test_exact_labels_are_left_nearly_alone(phantom, check):
    result, repaired = check(phantom.vessels)
    assert overlap(repaired, phantom.vessels.data).dice > 0.98
    assert result.noise.missing < 0.04


def test_missing_branches_and_blobs_are_repaired_and_their_shares_estimated(phantom, check):
    result, repaired = check(spoiled(phantom, missing=0.5, false=0.2))
    assert overlap(repaired, phantom.vessels.data).dice > 0.86
    assert (result.noise.missing, result.noise.false) == pytest.approx((0.5, 0.2), abs=0.12)
    assert {FaultKind.MISSING, FaultKind.BLOB} <= {finding.kind for finding in result.findings}
    assert (repaired == phantom.vessels.data)[(repaired > 0) & (phantom.vessels.data > 0)].mean() > 0.95


def test_a_gap_is_named_as_one(phantom, check):
    course = a_large_branch(phantom)[0]
    middle = course[len(course) // 2]
    result, _ = check(phantom.vessels.data * (np.linalg.norm(positions(phantom.ct.grid) - middle, axis=-1) > 6))
    assert any(each.kind is FaultKind.GAP and np.linalg.norm(each.position_mm - middle) < 7 for each in result.findings)


@pytest.mark.parametrize("kind", [FaultKind.TOO_THICK, FaultKind.TOO_THIN])
def test_a_wrong_width_is_mended(phantom, check, kind):
    truth = phantom.vessels.data
    thinner = truth * ndimage.binary_erosion(truth, np.ones((3, 3, 1)))
    labels = spoiled(phantom, thicker_mm=2).data if kind is FaultKind.TOO_THICK else thinner
    result, repaired = check(labels)
    assert kind in [finding.kind for finding in result.findings[:3]]
    assert overlap(repaired, truth).dice > max(0.7, overlap(labels, truth).dice + 0.15)


@pytest.mark.parametrize(
    ("kind", "damage", "words", "dice"),
    [
        (FaultKind.EMPTY, lambda labels: labels * 0, "model's alone", 0.75),
        (FaultKind.SHIFTED, lambda labels: np.roll(labels, (6, -2), (0, 2)), "5.4 mm left, 4.0 mm up", 0.97),
        (FaultKind.MIRRORED, lambda labels: labels[::-1], "left to right", 0.97),
        (FaultKind.MIRRORED, lambda labels: labels[..., ::-1], "head to feet", 0.97),
        (FaultKind.SWAPPED, lambda labels: np.array([0, 2, 1], np.uint8)[labels], "and the other way round", 0.97),
    ],
)
def test_a_fault_of_the_whole_case_is_named(phantom, check, kind, damage, words, dice):
    result, repaired = check(damage(phantom.vessels.data))
    (finding,) = result.findings
    assert finding.kind is kind
    assert words in finding.note
    assert overlap(repaired, phantom.vessels.data).dice > dice
    assert kind is FaultKind.EMPTY or overlap(repaired == 1, phantom.vessels.data == 1).dice > 0.95


def test_noise_shares_worked_by_hand():
    noise = Noise([[90, 6], [1, 3]])
    assert (noise.missing, noise.false, noise.disagreement) == pytest.approx((6 / 9, 1 / 4, 7 / 13))
    assert noise.as_json()["joint"] == [[0.9, 0.06], [0.01, 0.03]]


@pytest.mark.usefixtures("tiny")
def test_an_msd_set_keeps_its_grids_values_and_tumours_and_trains(phantom, tmp_path):
    values = 3 * (spoiled(phantom, missing=0.5).data > 0).astype(np.uint8)
    tumour = tuple(each[::2] for each in np.nonzero((phantom.vessels.data > 0) & (values == 0)))
    values[tumour] = 2
    original = restack(Volume(values, phantom.ct.grid).crop(bounding_box(phantom.liver.data)), (2, 0, 1), (1, 0, 1))
    for folder, volume in (("imagesTr", phantom.ct), ("liversTr", phantom.liver), ("labelsTr", original)):
        write_volume(volume, tmp_path / "msd" / folder / "a.nii.gz")
    (tmp_path / "msd/dataset.json").write_text('{"labels": {"0": "background", "2": "Tumour", "3": "Vessel"}}')
    audit(tmp_path / "msd", tmp_path / "out", quiet=True)

    (case,) = find_cases(tmp_path / "out")
    repaired = read_volume(case.vessels)
    assert repaired.grid.same_as(original.grid)
    assert np.array_equal(repaired.data == 2, original.data == 2)
    assert np.unique(repaired.data).tolist() == [0, 2, 3]
    vessels = load_vessels(case.vessels, phantom.ct.grid, case.meanings).data
    assert not vessels[tumour].any()
    assert overlap(vessels, phantom.vessels.data).recall > 0.6
    assert train(tmp_path / "out", tmp_path / "run", method="supervised", steps=1).classes == 2


@pytest.fixture(scope="module")
def audited(phantom, tmp_path_factory):
    """A finished audit of an awkwardly named case, an empty one and an unreadable one."""
    root = tmp_path_factory.mktemp("audit")
    write_case(root / "set/=1+<b>é;", phantom.ct, phantom.liver, spoiled(phantom, missing=0.4, false=0.1))
    write_case(root / "set/empty", phantom.ct, phantom.liver, spoiled(phantom, missing=1))
    write_case(root / "set/far", phantom.ct, phantom.liver, phantom.vessels.moved((500, 0, 0)))
    before = fingerprints(root / "set")
    result = audit(root / "set", root / "out", quiet=True)
    assert fingerprints(root / "set") == before
    return root, result


def fingerprints(folder):
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in folder.rglob("*") if path.is_file()}


def rows_of(root):
    return list(csv.reader(io.StringIO((root / "out/findings.csv").read_text(encoding="utf-8-sig"))))


def test_whole_case_faults_come_first_and_names_stay_text(audited):
    root, _ = audited
    _, *rows = rows_of(root)
    assert [row[2:4] for row in rows[:2]] == [["empty", "empty label"], ["far", "not audited"]]
    assert "outside its image" in rows[1][-1]
    assert {row[2] for row in rows[2:]} == {"'=1+<b>é;"}
    urgency = [float(row[8]) * float(row[9]) / (1 - float(row[9])) for row in rows[2:]]
    assert urgency == sorted(urgency, reverse=True)
    page = (root / "out/report.html").read_text(encoding="utf-8")
    assert "=1+&lt;b&gt;é;" in page
    assert str(root) not in page
    assert json.loads((root / "out/summary.json").read_text())["cases"][-1]["case"] == "=1+<b>é;"


def test_a_finished_audit_is_never_overwritten(audited):
    with pytest.raises(InputError, match=r"findings\.csv exists already"):
        audit(audited[0] / "set", audited[0] / "out")


@pytest.mark.parametrize("rejects", ["nothing", "blobs", "everything"])
def test_apply_keeps_all_but_the_rejected_repairs(audited, tmp_path, rejects):
    root, _ = audited
    head, *rows = rows_of(root)
    for row in rows:
        row[1] = "x" if rejects == "everything" or (rejects == "blobs" and row[3] == "false blob") else ""
    with (tmp_path / "reviewed.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([head, *rows])
    review = apply(root / "out", tmp_path / "final", findings=tmp_path / "reviewed.csv", quiet=True)
    given, repaired, final = (
        read_volume(each / "=1+<b>é;/vessels.nii.gz").data for each in (root / "set", root / "out", tmp_path / "final")
    )
    assert np.array_equal(
        final, {"nothing": repaired, "blobs": np.where(repaired, repaired, given), "everything": given}[rejects]
    )
    assert review.applied + review.rejected == len(rows) - 1
    assert [case.name for case in find_cases(tmp_path / "final") if case.ct and case.liver] == ["=1+<b>é;", "empty"]


@pytest.mark.parametrize(
    "saved",
    [
        "id,rejected,size_ml\nFa,,1.5\nFb,x,2.5\n".encode("utf-8-sig"),
        b"id;rejected;size_ml\r\nFa;;1,5\r\nFb;X;2,5\r\n;;\r\n",
        b'"size_ml"\t"Rejected"\t"ID"\r2,5\tTRUE\tFb\r1,5\tFALSE\tFa\r',
        "sep=;\nReview, January\n\nid;case;rejected\nFa;Müller\nFb;Müller; yes \n".encode("cp1252"),
    ],
)
def test_the_csv_survives_a_spreadsheet(tmp_path, saved):
    (tmp_path / "findings.csv").write_bytes(saved)
    assert read_rejected(tmp_path / "findings.csv", ["Fa", "Fb"]) == {"Fb"}


@pytest.mark.parametrize(
    ("saved", "cause"),
    [
        ("id,rejected\nFa,maybe\nFb,\n", "line 2: cannot tell whether 'maybe'"),
        ("id,rejected\nFa,\n", "no row, such as Fb"),
        ("id,rejected\nFa,\nFb,\nFc,\n", "no finding with the id 'fc'"),
        ("id,rejected\nFa,\nFb,\nFa,x\n", "listed twice"),
        ("Fa,\nFb,x\n", "headings id and rejected"),
    ],
)
def test_an_unclear_review_is_refused(tmp_path, saved, cause):
    (tmp_path / "findings.csv").write_text(saved)
    with pytest.raises(InputError, match=cause):
        read_rejected(tmp_path / "findings.csv", ["Fa", "Fb"])


def test_an_interrupted_audit_carries_on_where_it_stopped(data, tmp_path, monkeypatch):
    judged, find_faults = [], auditor.find_faults

    def counted(*arguments):
        judged.append(None)
        if len(judged) == 2:
            raise KeyboardInterrupt
        return find_faults(*arguments)

    audit(data / "noisy", tmp_path / "whole", quiet=True)
    monkeypatch.setattr(auditor, "find_faults", counted)
    with pytest.raises(KeyboardInterrupt):
        audit(data / "noisy", tmp_path / "parts", quiet=True)
    with pytest.raises(InputError, match="another judge"):
        audit(data / "noisy", tmp_path / "parts", clean=data / "clean", quiet=True)
    audit(data / "noisy", tmp_path / "parts", quiet=True)
    assert len(judged) == 3
    assert (tmp_path / "parts/findings.csv").read_bytes() == (tmp_path / "whole/findings.csv").read_bytes()


def test_no_case_is_judged_by_a_model_that_fitted_its_scan(tmp_path, monkeypatch):
    cases = [Case(f"case{seed}", *tube_case(seed)) for seed in range(3)]
    trained_on, judged_by, train_or_resume, evidence_of = {}, {}, verb.train_or_resume, VesselEvidence.of

    def training(clean, run, **settings):
        model = train_or_resume(clean, run, **settings)
        trained_on[model] = {case.name for case in clean}
        return model

    def judging(ct, liver, model, device):
        judged_by[next(case.name for case in cases if case.ct is ct)] = trained_on[model]
        return evidence_of(ct, liver, model, device)

    monkeypatch.setattr(verb, "train_or_resume", training)
    monkeypatch.setattr(VesselEvidence, "of", judging)
    audit(cases, tmp_path, clean=cases[:2], minutes=0.001, quiet=True)
    assert judged_by == {"case0": {"case1"}, "case1": {"case0"}, "case2": {"case0", "case1"}}


@needs_browser
def test_300_cases_are_reviewed_in_the_page(audited, tmp_path):
    root, result = audited
    record = next(each for each in result.records if each.case.startswith("="))
    records = []
    for number in range(300):
        name = f"<b>patient #{number:03}"
        (tmp_path / name).symlink_to(root / "out" / record.case)
        findings = [replace(each, case=name, id=f"{each.id}x{number}") for each in record.findings]
        records.append(replace(record, case=name, findings=findings))
    write_report(many := Audit(records, "a test"), None, tmp_path)
    assert (tmp_path / "report.html").stat().st_size < 25e6
    with chromium() as browser, opened(browser, tmp_path / "report.html") as page:
        assert page.locator("#findings tr").count() == 100
        page.fill("#filter", "no such kind")
        assert page.inner_text("#count") == "No finding matches the filter."
        # The page itself has no room for this case's slices.
        page.get_by_role("button", name="<b>patient #299").click()
        page.wait_for_function("byId('readout').textContent.includes('→')")
        shown = pixels(page, "axial")
        page.keyboard.press("b")
        assert (pixels(page, "axial") != shown).any()
        page.keyboard.press("r")
        page.click("#accept")
        page.reload()
        settle(page)
        assert "2 have a verdict" in page.inner_text("#count")
        with page.expect_download() as download:
            page.click("#download")
        rejected = read_rejected(download.value.path(), [each.id for each in many.findings])
    assert rejected == {next(each.id for each in many.findings if each.case.endswith("299"))}


class TestTrees:
    @pytest.fixture(scope="class")
    def phantom(self):
        """The bundled model tells its trees apart well, so these tests are about the audit's rules."""
        return make_phantom(np.random.default_rng(12), look=PLAIN_LOOK, size=0.8)

    def test_one_missing_branch_is_the_top_finding_at_its_place(self, phantom, check):
        labels, branch = phantom.vessels.data.copy(), a_large_branch(phantom)[1]
        labels[branch] = 0
        result, repaired = check(labels)
        top = result.findings[0]
        place = np.rint(phantom.ct.grid.to_index(top.position_mm)).astype(int)
        assert (top.kind, top.slice) == (FaultKind.MISSING, place[2])
        assert (phantom.vessels.data[tuple(place)], labels[tuple(place)]) == (1, 0)
        assert (repaired[branch] == 1).mean() > 0.6

    def test_a_branch_in_the_wrong_tree_is_moved(self, phantom, check):
        labels, branch = phantom.vessels.data.copy(), a_large_branch(phantom)[1]
        labels[branch] = 2
        result, repaired = check(labels)
        assert result.findings[0].kind is FaultKind.WRONG_TREE
        assert (repaired[branch] == 1).mean() > 0.85

    def test_outer_branches_in_the_wrong_tree_are_given_back(self, phantom, tmp_path):
        portal = np.argwhere(phantom.vessels.data == 1)
        from_hilum = np.linalg.norm(phantom.ct.grid.to_mm(portal) - phantom.veins["main_portal"][-1], axis=1)
        outer, labels = tuple(portal[from_hilum > np.quantile(from_hilum, 0.75)].T), phantom.vessels.data.copy()
        labels[outer] = 2
        result = audit([Case("one", phantom.ct, phantom.liver, Volume(labels, phantom.ct.grid))], tmp_path, quiet=True)
        repaired = read_volume(tmp_path / "one/vessels.nii.gz").data
        assert np.mean(repaired[outer] == 1) > 0.8
        assert np.mean(repaired[phantom.vessels.data == 2] == 2) > 0.98
        assert "labelled as the hepatic veins, and grows out of the portal vein" in result.findings[0].note

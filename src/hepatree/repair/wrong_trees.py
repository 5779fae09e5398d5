"""Branches that are labelled as the other tree. A branch belongs to the tree that it grows out of."""

import numpy as np

from hepatree.anatomy.branches import split_into_pieces
from hepatree.anatomy.liver_anatomy import LiverAnatomy
from hepatree.geometry.skeleton import OFFSETS
from hepatree.geometry.volume import Volume
from hepatree.geometry.voxels import Array, point_index, voxels_of
from hepatree.inference.vessels import VesselEvidence
from hepatree.prepare.segment_framing import vein_labels
from hepatree.repair.faults import Fault, FaultKind
from hepatree.structures import HEPATIC, PORTAL, TREES, TRUNKS, structure_named

_NEAR_MM = 2.5
# A part changes its tree if the network's log odds, plus this weight times the log ratio of its contacts with the two
# trees, come to enough. A contact of a few square millimetres says little.
_CONTACT_WEIGHT, _SLIGHT_CONTACT_MM2, _NEEDED_LOG_ODDS = 3.0, 5.0, 0.8
# The share of a small piece that the rooted trees may give to its own label.
_MAX_AGREEMENT = 0.75
_MIN_OPINION, _LARGE_ML = 0.2, 1.0


def find_wrong_trees(label: Volume, evidence: VesselEvidence, rooted: LiverAnatomy) -> list[Fault]:
    """`rooted` holds the trees as a model hangs them from their roots."""
    drawn = voxels_of(label.data)
    drawn = drawn[rooted.liver.data[tuple(drawn.T)] > 0]
    veins = vein_labels(rooted.masks)
    if not (len(drawn) and len(found := voxels_of(veins.data))):
        return []
    distances_mm, nearest = point_index(veins.grid.to_mm(found)).query(label.grid.to_mm(drawn))
    at = tuple(found[nearest].T)
    said = np.minimum(veins.data[at], HEPATIC) * (distances_mm <= _NEAR_MM)
    at_root = rooted.masks[TRUNKS].data[at] > 0
    labelled, titles = label.data[tuple(drawn.T)], {each: structure_named(name).title for name, each in TREES.items()}
    candidates = point_index(evidence.view.grid.to_mm(evidence.voxels))

    def sureness(tree: int, rows: Array) -> float:
        """The network's own log odds, which the way to a root had no say in."""
        hepatic_log_odds = np.median(evidence.hepatic_log_odds[candidates.query(label.grid.to_mm(drawn[rows]))[1]])
        return float(hepatic_log_odds if tree == HEPATIC else -hepatic_log_odds)

    faults = []
    for tree, other in ((PORTAL, HEPATIC), (HEPATIC, PORTAL)):
        note = f"It is labelled as the {titles[tree].lower()}, and grows out of the {titles[other].lower()}."
        own = np.flatnonzero(labelled == tree)
        for piece in (own[rows] for rows in split_into_pieces(drawn[own])):
            agreeing, disagreeing = np.mean(said[piece] == tree), np.mean(said[piece] == other)
            is_large = len(piece) * label.grid.voxel_ml > _LARGE_ML
            # A whole piece that has no way to its own root, and touches the other tree.
            is_stray = not (at_root & (said == tree))[piece].any() and _contacts_mm2(drawn[piece], label)[other] > 0
            if is_stray and (agreeing <= disagreeing or (agreeing < _MAX_AGREEMENT and not is_large)):
                wrong = [(piece, 0.95 if disagreeing > max(agreeing, _MIN_OPINION) else 0.6)]
            else:
                # Where a wrong branch also touches its label's tree, the rooted trees say where the two part.
                doubted, wrong = piece[_nearest_opinions(drawn[piece], said[piece], label) == other], []
                for part in (doubted[rows] for rows in split_into_pieces(drawn[doubted])):
                    contacts_mm2 = _contacts_mm2(drawn[part], label) + _SLIGHT_CONTACT_MM2
                    by_contact = _CONTACT_WEIGHT * np.log(contacts_mm2[other] / contacts_mm2[tree])
                    seen = part[said[part] == other]
                    if len(seen) and sureness(other, seen) + by_contact > _NEEDED_LOG_ODDS:
                        wrong.append((part, 0.8))
            faults += [
                Fault(FaultKind.WRONG_TREE, drawn[rows], np.full(len(rows), other, np.uint8), confidence, note)
                for rows, confidence in wrong
            ]
    return faults


def _nearest_opinions(voxels: Array, said: Array, label: Volume) -> Array:
    """A twig that the model does not see goes with the nearest part of the piece that it does."""
    if not said.any():
        return said
    places_mm = label.grid.to_mm(voxels)
    return np.asarray(said[said > 0][point_index(places_mm[said > 0]).query(places_mm)[1]])


def _contacts_mm2(voxels: Array, label: Volume) -> Array:
    """For each label, roughly the area over which it touches these voxels."""
    shape = label.grid.shape
    around = np.unique(np.ravel_multi_index(tuple((voxels[:, None] + OFFSETS).reshape(-1, 3).T), shape, "clip"))
    around = np.setdiff1d(around, np.ravel_multi_index(tuple(voxels.T), shape), assume_unique=True)
    counts = np.bincount(label.data[np.unravel_index(around, shape)], minlength=HEPATIC + 1)
    return np.asarray(counts * (1000 * label.grid.voxel_ml) ** (2 / 3))

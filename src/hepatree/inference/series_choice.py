"""Taking the portal venous volume from a study that has several."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

import torch

from hepatree.errors import InputError
from hepatree.geometry.volume import Volume
from hepatree.inference.phase import Phase, measure_aorta_hu, phase_of
from hepatree.inference.plausibility import locate_liver
from hepatree.io.datasets import Case
from hepatree.io.dicom.choice import SeveralVolumes
from hepatree.io.masks import load_liver
from hepatree.io.volumes import Series, load_ct
from hepatree.prepare.hounsfield import check_hounsfield
from hepatree.prepare.liver_checks import crop_to_liver

_MAX_MEASURED = 16
# Volumes whose livers differ by less than this are reconstructions of one phase.
_SAME_PHASE_HU = 6
# A volume must show this share of the largest liver found in any.
_WHOLE_SHARE = 0.85
# Thinner slices than this are only noisier, since the networks work at 1.25 mm.
_THIN_ENOUGH_MM = 1.25
# Without contrast agent, neither the aorta nor a liver is brighter.
_UNENHANCED_HU = 80


@dataclass(frozen=True)
class Glance:
    """What a volume shows without its vessels being found."""

    liver_ml: float
    liver_hu: float
    aorta_hu: float | None
    is_axial: bool
    slice_mm: float

    @classmethod
    def at(cls, ct: Volume, liver: Volume) -> Self:
        _, liver, liver_hu = crop_to_liver(ct, liver)
        is_axial, slice_mm = ct.grid.patient_axes[2] == 2, float(ct.grid.spacing_mm[2])
        return cls(liver.marked_ml, liver_hu, measure_aorta_hu(ct, liver), is_axial, slice_mm)

    @property
    def phase(self) -> Phase:
        if phase_of(self.aorta_hu, self.liver_hu, None) is Phase.ARTERIAL:
            return Phase.ARTERIAL
        return Phase.UNENHANCED if max(self.aorta_hu or 0, self.liver_hu) < _UNENHANCED_HU else Phase.PORTAL_VENOUS

    @property
    def sharpness(self) -> tuple[bool, float]:
        return self.is_axial, -round(max(self.slice_mm, _THIN_ENOUGH_MM), 1)


def read_portal_venous(case: Case, series: Series, device: torch.device) -> tuple[Volume, str | None]:
    """The case's CT and, if it had to be chosen, why."""
    assert case.ct is not None
    try:
        return load_ct(case.ct, series), None
    except InputError as error:
        if not isinstance(several := error.__cause__, SeveralVolumes) or len(several.descriptions) > _MAX_MEASURED:
            raise
    glances, best = {}, None
    for key in several.descriptions:
        with suppress(InputError):
            check_hounsfield(ct := load_ct(case.ct, key))
            glances[key] = Glance.at(
                ct, load_liver(case.liver, ct.grid) if case.liver else locate_liver(ct, None, device)
            )
            if key in _best(glances):
                best = key, ct
    chosen = _best(glances)
    if not several.one_study or len(chosen) != 1:
        phases = {key: _described(key, glances) for key in several.descriptions}
        listed = {key: f"{phases[key]}; {text}" for key, text in several.descriptions.items()}
        raise InputError(f"{case.ct}: {SeveralVolumes(listed, several.one_study)}")
    others = "; ".join(f"{key} is {_described(key, glances)}" for key in several.descriptions if key != chosen[0])
    reason = f"Series {chosen[0]} was taken. It is {_described(chosen[0], glances)}. Series {others}."
    return best[1] if best and best[0] == chosen[0] else load_ct(case.ct, chosen[0]), reason


def _best(glances: Mapping[str, Glance]) -> list[str]:
    """The liver is brightest in the portal venous phase. Of that phase's volumes, thin axial slices are best."""
    largest_ml = max((each.liver_ml for each in glances.values() if each.phase is Phase.PORTAL_VENOUS), default=0)
    venous = {
        key: each
        for key, each in glances.items()
        if each.phase is Phase.PORTAL_VENOUS and each.liver_ml >= _WHOLE_SHARE * largest_ml
    }
    brightest = {key: each for key, each in venous.items() if not _is_later(each, venous.values())}
    return [
        key for key, each in brightest.items() if each.sharpness == max(one.sharpness for one in brightest.values())
    ]


def _is_later(glance: Glance, others: Iterable[Glance]) -> bool:
    return any(
        each.phase is Phase.PORTAL_VENOUS and each.liver_hu > glance.liver_hu + _SAME_PHASE_HU for each in others
    )


def _described(key: str, glances: Mapping[str, Glance]) -> str:
    if (glance := glances.get(key)) is None:
        return "of unknown phase, as no liver was found in it"
    is_dimmer = glance.phase is Phase.PORTAL_VENOUS and _is_later(glance, glances.values())
    phase = "early or delayed venous" if is_dimmer else glance.phase
    liver = f"{glance.liver_ml:.0f} ml of liver at {glance.liver_hu:.0f} HU"
    return f"{phase}, with {liver} in {glance.slice_mm:.3g} mm slices"

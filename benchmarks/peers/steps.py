"""One training step of MTCL and of DC-Multi-CL, in float32. A batch is two clean slices, then two noisy ones."""

import copy

import numpy as np
import torch
from cleanlab.filter import find_label_issues
from scipy import ndimage
from torch.nn import functional

from peers.unet import UNet

CLEAN, NOISY, MIXED = slice(0, 2), slice(2, 4), slice(4, 5)
CONSISTENCY, CORRECTED = 0.1, 0.5


def augmented(planes, rng):
    """The image's channels and the label, turned alike."""
    if rng.random() < 0.5:
        return np.flip(np.rot90(planes, rng.integers(4), axes=(1, 2)), axis=rng.integers(1, 3))
    angle = rng.uniform(-20, 20)
    return np.stack([ndimage.rotate(each, angle, reshape=False, order=int(n < 2)) for n, each in enumerate(planes)])


def cross_entropy(logits, vessel, reduction="mean"):
    return functional.cross_entropy(logits, torch.stack([1 - vessel, vessel], 1), reduction=reduction)


def focal(logits, vessel):
    return ((logits.softmax(1)[:, 1] - vessel) ** 2 * cross_entropy(logits, vessel, "none")).mean()


def dice(logits, vessel):
    found = logits.softmax(1)[:, 1]
    return 1 - 2 * (found * vessel).sum() / (found.sum() + vessel.sum() + 1e-5)


def boundary(logits, vessel):
    maps = np.ones(vessel.shape, np.float32)
    for n, marked in enumerate(vessel.numpy() > 0):
        if marked.any():
            outward, inward = ndimage.distance_transform_edt(~marked), ndimage.distance_transform_edt(marked)
            maps[n] = outward / outward.max() - inward / inward.max()
    return ((logits.softmax(1)[:, 1] - vessel) * torch.from_numpy(maps)).mean()


def flagged(logits, vessel):
    probabilities = logits.detach().softmax(1).movedim(1, -1).reshape(-1, 2).numpy()
    # One job is the quickest at this size.
    wrong = find_label_issues(vessel.flatten().long().numpy(), probabilities, filter_by="prune_by_class", n_jobs=1)
    return torch.from_numpy(wrong).float().view(vessel.shape)


def on_corrected(logits, vessel, flags):
    soft = vessel + 0.8 * flags * (1 - 2 * vessel)
    return cross_entropy(logits, soft) + focal(logits, soft)


class Plain:
    def __init__(self, method):
        self.method, self.rng = method, np.random.default_rng(0)
        self.student = UNet(1 if method == "mtcl" else 4)
        self.partner = copy.deepcopy(self.student).requires_grad_(False) if method == "mtcl" else UNet(4)
        weights = [each for each in (*self.student.parameters(), *self.partner.parameters()) if each.requires_grad]
        self.optimiser = torch.optim.SGD(weights, 0.01, 0.9, weight_decay=1e-4)

    def step(self, clean, noisy):
        """Each set is a list of slices."""
        picked = [each[self.rng.integers(len(each))] for each in (clean, clean, noisy, noisy)]
        batch = torch.from_numpy(np.stack([augmented(each, self.rng) for each in picked]))
        loss = self.loss(batch[:, :2], batch[:, 2], 0.1, self.rng.beta(0.2, 0.2))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        if self.method == "mtcl":
            for own, other in zip(self.partner.parameters(), self.student.parameters(), strict=True):
                own.data = 0.99 * own.data + 0.01 * other.data
        return loss.item()

    def loss(self, image, vessel, noise, share):
        clean, noisy = vessel[CLEAN], vessel[NOISY]
        if self.method == "dc-multi-cl":
            return self.dc_multi_cl(image, clean, noisy, share)
        logits = self.student(image)[0]
        teacher = self.partner(image + (noise * torch.randn_like(image)).clamp(-0.2, 0.2))[0]
        own = logits[CLEAN]
        loss = 0.5 * (cross_entropy(own, clean) + dice(own, clean) + boundary(own, clean)) + focal(own, clean)
        loss += CONSISTENCY * functional.mse_loss(logits.softmax(1), teacher.softmax(1))
        if noisy.any():
            loss += CORRECTED * on_corrected(logits[NOISY], noisy, flagged(self.partner(image[NOISY])[0], noisy))
        return loss

    def dc_multi_cl(self, image, clean, noisy, share):
        first = self.student(torch.cat([image, share * image[2:3] + (1 - share) * image[3:]]))
        second = self.partner(image)
        loss = sum(dice(each[CLEAN], clean) + cross_entropy(each[CLEAN], clean) for each in first + second) / 8
        agreement = sum(
            cross_entropy(pupil[NOISY], master[NOISY].argmax(1).float())
            for pupil, master in ((first[0], second[0]), (second[0], first[0]))
        )
        mixed = torch.stack([each[MIXED].softmax(1) for each in first])
        others = torch.stack([each.detach().softmax(1) for each in second])
        agreement += functional.mse_loss(mixed, share * others[:, 2:3] + (1 - share) * others[:, 3:])
        divergence = (mixed * (mixed / mixed.mean(0)).log()).sum(2)
        sure = (-divergence).exp()
        agreement += (((mixed - mixed.mean(0)) ** 2).mean(2) * sure).sum() / sure.sum() / 4 + divergence.mean()
        if noisy.any():
            votes = sum(weight * flagged(each[NOISY], noisy) for weight, each in zip((4, 3, 2, 1), second, strict=True))
            loss += CORRECTED * on_corrected(first[0][NOISY], noisy, (votes >= 5).float()) / 2
        return loss + CONSISTENCY * agreement

"""One training step of MTCL and of DC-Multi-CL. A batch is two clean slices, then two noisy ones."""

import copy

import numpy as np
import torch
from cleanlab.filter import find_label_issues
from scipy import ndimage
from torch.nn import functional

from peers.unet import UNet

CLEAN, NOISY = slice(0, 2), slice(2, 4)
CONSISTENCY, CORRECTED = 0.1, 0.5


def augmented(planes, rng):
    """The image's channels, the label and the liver, turned alike."""
    if rng.random() < 0.5:
        return np.flip(np.rot90(planes, rng.integers(4), axes=(1, 2)), axis=rng.integers(1, 3))
    angle = rng.uniform(-20, 20)
    return np.stack([ndimage.rotate(each, angle, reshape=False, order=int(n < 2)) for n, each in enumerate(planes)])


def masked_mean(values, inside):
    return (values * inside).sum() / inside.sum().clamp(min=1)


def cross_entropy(logits, vessel, inside):
    return masked_mean(functional.cross_entropy(logits, torch.stack([1 - vessel, vessel], 1), reduction="none"), inside)


def focal(logits, vessel, inside):
    surprise = functional.cross_entropy(logits, torch.stack([1 - vessel, vessel], 1), reduction="none")
    return masked_mean((logits.softmax(1)[:, 1] - vessel) ** 2 * surprise, inside)


def dice(logits, vessel, inside):
    found, vessel = logits.softmax(1)[:, 1] * inside, vessel * inside
    return 1 - 2 * (found * vessel).sum() / (found.sum() + vessel.sum() + 1e-5)


def boundary(logits, vessel, inside):
    maps = np.ones(vessel.shape, np.float32)
    for n, (marked, liver) in enumerate(zip(vessel.numpy() > 0, inside.numpy() > 0, strict=True)):
        if marked.any():
            outward, inward = ndimage.distance_transform_edt(~marked), ndimage.distance_transform_edt(marked)
            maps[n] = outward / outward[liver].max() - inward / inward.max()
    return masked_mean((logits.softmax(1)[:, 1] - vessel) * torch.from_numpy(maps), inside)


def squared_error(logits, target, inside):
    return masked_mean(((logits.softmax(1) - target) ** 2).mean(1), inside)


def flagged(logits, vessel, inside):
    flags, inside = torch.zeros_like(vessel), inside > 0
    if vessel.any():
        probabilities = logits.detach().softmax(1).movedim(1, -1)[inside].numpy()
        # One job is the quickest at this size.
        wrong = find_label_issues(vessel[inside].long().numpy(), probabilities, filter_by="prune_by_class", n_jobs=1)
        flags[inside] = torch.from_numpy(wrong).float()
    return flags


def on_corrected(logits, vessel, flags, inside):
    soft = vessel + 0.8 * flags * (1 - 2 * vessel)
    return cross_entropy(logits, soft, inside) + focal(logits, soft, inside)


class Plain:
    def __init__(self, method, tuned):
        """`tuned` adds bfloat16 and the channels-last layout."""
        self.method, self.tuned, self.rng = method, tuned, np.random.default_rng(0)
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.student = UNet(1 if method == "mtcl" else 4).to(memory_format=self.layout)
        self.partner = copy.deepcopy(self.student).eval().requires_grad_(False) if method == "mtcl" else UNet(4)
        self.partner.to(memory_format=self.layout)
        weights = [each for each in (*self.student.parameters(), *self.partner.parameters()) if each.requires_grad]
        self.optimiser = torch.optim.SGD(weights, 0.01, 0.9, weight_decay=1e-4)

    def step(self, clean, noisy):
        """Each set is a list of slices."""
        picked = [each[self.rng.integers(len(each))] for each in (clean, clean, noisy, noisy)]
        batch = torch.from_numpy(np.stack([augmented(each, self.rng) for each in picked]))
        loss = self.loss(batch[:, :2], batch[:, 2], batch[:, 3], 0.1, self.rng.beta(0.2, 0.2))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        if self.method == "mtcl":
            for own, other in zip(self.partner.state_dict().values(), self.student.state_dict().values(), strict=True):
                own.copy_(0.99 * own + 0.01 * other)
        return loss.item()

    def predict(self, network, image):
        with torch.autocast("cpu", enabled=self.tuned):
            return network(image.contiguous(memory_format=self.layout))

    def loss(self, image, vessel, inside, noise, share):
        clean, noisy = (vessel[CLEAN], inside[CLEAN]), (vessel[NOISY], inside[NOISY])
        if self.method == "dc-multi-cl":
            return self.dc_multi_cl(image, clean, noisy, share)
        logits = self.predict(self.student, image)[0]
        teacher = self.predict(self.partner, image + (noise * torch.randn_like(image)).clamp(-0.2, 0.2))[0]
        own = logits[CLEAN]
        loss = 0.5 * (cross_entropy(own, *clean) + dice(own, *clean) + boundary(own, *clean)) + focal(own, *clean)
        for part in (CLEAN, NOISY):
            loss += CONSISTENCY / 2 * squared_error(logits[part], teacher[part].softmax(1), inside[part])
        return loss + CORRECTED * on_corrected(logits[NOISY], noisy[0], flagged(teacher[NOISY], *noisy), noisy[1])

    def dc_multi_cl(self, image, clean, noisy, share):
        first, second = self.predict(self.student, image), self.predict(self.partner, image)
        loss = sum(dice(each[CLEAN], *clean) + cross_entropy(each[CLEAN], *clean) for each in first + second) / 8
        agreement = sum(
            cross_entropy(pupil[NOISY], master[NOISY].argmax(1).float(), noisy[1])
            for pupil, master in ((first[0], second[0]), (second[0], first[0]))
        )
        mixed, both = self.predict(self.student, share * image[2:3] + (1 - share) * image[3:]), noisy[1].prod(0, True)
        average = sum(each.softmax(1) for each in mixed) / 4
        for own, other in zip(mixed, second, strict=True):
            other = other.detach().softmax(1)
            agreement += squared_error(own, share * other[2:3] + (1 - share) * other[3:], both) / 4
            divergence = (own.softmax(1) * (own.log_softmax(1) - average.log())).sum(1)
            sure = (-divergence).exp() * both
            spread = (((own.softmax(1) - average) ** 2).mean(1) * sure).sum() / (sure.sum() + 1e-8)
            agreement += (spread + masked_mean(divergence, both)) / 4
        votes = sum(weight * flagged(each[NOISY], *noisy) for weight, each in zip((4, 3, 2, 1), second, strict=True))
        corrected = on_corrected(first[0][NOISY], noisy[0], (votes >= 5).float(), noisy[1])
        return loss + CONSISTENCY * agreement + CORRECTED * corrected

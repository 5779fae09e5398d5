import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from hepatree import InputError, Model
from hepatree.learning.presets import PRESETS
from hepatree.nets.compact_unet import Expand
from hepatree.nets.device import mixed_precision
from hepatree.nets.model import bundled_model
from hepatree.prepare.framing import Target


@pytest.fixture
def file(tmp_path):
    bundled_model(Target.VESSELS).save(tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_a_model_comes_back_as_saved(file):
    original, loaded = bundled_model(Target.VESSELS), Model.load(file.parent)
    assert (loaded.architecture, loaded.framing, loaded.name) == (
        original.architecture,
        original.framing,
        original.name,
    )
    image = torch.randn(1, 5, 16, 16, 16)
    assert torch.equal(loaded.network(image), original.network(image))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"format_version": "4"}, "Upgrade hepatree"),
        ({"kind": "checkpoint"}, "not a hepatree model"),
        ({"description": "{}"}, "do not fit"),
    ],
)
def test_another_kind_of_file_is_refused(file, change, cause):
    with safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    save_file(load_file(file), file.with_name("other.safetensors"), metadata | change)
    with pytest.raises(InputError, match=cause):
        Model.load(file.with_name("other.safetensors"))


def test_a_pickle_is_refused(tmp_path):
    torch.save({"weight": torch.ones(3)}, tmp_path / "model.pt")
    with pytest.raises(InputError, match="not a hepatree model"):
        Model.load(tmp_path / "model.pt")


def test_expand_is_a_transposed_convolution():
    torch.manual_seed(0)
    expand, features = Expand(4, 3), torch.randn(2, 4, 3, 4, 5)
    torch.nn.init.normal_(expand.weight)
    kernel = expand.weight.view(2, 2, 2, 3, 4).permute(4, 3, 0, 1, 2)
    assert torch.allclose(expand(features), torch.conv_transpose3d(features, kernel, stride=2), atol=1e-5)


@pytest.mark.parametrize("name", ["fast", "liver"])
def test_mixed_precision_gives_each_presets_gradients(name):
    preset, device = PRESETS[name], torch.device("cpu")
    torch.manual_seed(0)
    network = preset.architecture.build(preset.framing.channels, 2)
    image = torch.randn(2, preset.framing.channels, *preset.patch)
    with mixed_precision(device):
        quick = torch.autograd.grad(network(image).float().square().mean(), network.parameters())
    exact = torch.autograd.grad(network(image).square().mean(), network.parameters())
    assert max((ours - theirs).norm() / theirs.norm() for ours, theirs in zip(quick, exact, strict=True)) < 0.3


@pytest.mark.parametrize("target", [Target.VESSELS, Target.TUMOURS, Target.SEGMENTS])
def test_a_bundled_networks_coarse_levels_are_alive(target):
    """The fine levels reach under 20 voxels, so what lies further away counts only through the coarse ones."""
    model = bundled_model(target)
    image = 0.3 * torch.randn(1, model.framing.channels, 80, 32, 32, generator=torch.Generator().manual_seed(0))
    changed = image.clone()
    changed[:, 0, 48:] -= 2
    with torch.no_grad():
        assert (model.network(changed) - model.network(image))[:, :, :22].abs().max() > 0.1

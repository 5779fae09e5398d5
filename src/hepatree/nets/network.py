"""What all networks have in common. Images are (batch, channels, x, y, z); a 2D network takes z = 1."""

from collections.abc import Callable

from torch import Tensor, nn


class Network(nn.Module):
    """An encoder and a decoder, which each give their features from fine to coarse, and a head on the finest.

    Some methods train further decoders and heads beside these, so the network keeps the means to make them.
    """

    def __init__(self, encoder: nn.Module, new_decoder: Callable[[], nn.Module], new_head: Callable[[int], nn.Module]):
        super().__init__()
        self.new_decoder, self.new_head = new_decoder, new_head
        self.encoder, self.decoder, self.head = encoder, new_decoder(), new_head(0)

    def forward(self, image: Tensor) -> Tensor:
        logits: Tensor = self.head(self.decoder(self.encoder(image))[0])
        return logits

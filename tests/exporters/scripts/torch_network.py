"""The tiny network that every PyTorch toolkit quantizes, and its data."""

import torch
from fixture import save_expected_output
from torch import nn

torch.manual_seed(1)
torch.set_num_threads(1)
BATCHES = [torch.rand(2, 3, 16, 16) for _ in range(4)]
EXAMPLE = BATCHES[0][:1]
# Differs from the export size, so the converter must make the size dynamic.
TEST_INPUT = torch.rand(1, 3, 12, 10)


class Network(nn.Module):
    def __init__(self, conv=nn.Conv2d, transposed_conv=nn.ConvTranspose2d):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU())
        self.body = nn.Sequential(
            conv(8, 8, 3, stride=2, padding=1, groups=8),
            nn.LeakyReLU(0.1),
            conv(8, 10, 1),
            nn.ReLU(),
            transposed_conv(10, 8, 4, stride=2, padding=1),
        )
        self.tail = nn.Sequential(conv(8, 4, 3, padding=1), nn.PixelShuffle(2))
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.kaiming_normal_(layer.weight)

    def forward(self, x):
        x = self.stem(x)
        return self.tail(x + self.body(x))


def calibrate(model):
    for batch in BATCHES:
        model(batch)


def train(model):
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-5)
    for batch in BATCHES * 8:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
    return model


def make_pretrained_model():
    return train(Network()).eval()


def record_output(directory, model):
    with torch.no_grad():
        save_expected_output(directory, TEST_INPUT.numpy(), model(TEST_INPUT).as_subclass(torch.Tensor).numpy())

"""A small CNN and the ResNets, for one-channel images of ten classes."""

from __future__ import annotations

import math

import torch
from torch import nn

CLASSES = 10
# The number of blocks in each stage, and whether they are bottlenecks.
RESNETS = {"resnet18": ((2, 2, 2, 2), False), "resnet50": ((3, 4, 6, 3), True), "resnet101": ((3, 4, 23, 3), True)}
NAMES = ["cnn", *RESNETS]


def build(name: str, height: int, width: int) -> nn.Module:
    return cnn(height, width) if name == "cnn" else resnet(*RESNETS[name])


def normalized_conv(inputs: int, outputs: int, kernel: int, stride: int = 1, scale: float = 1) -> nn.Module:
    norm = nn.BatchNorm2d(outputs)
    nn.init.constant_(norm.weight, scale)
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=False), norm)


def cnn(height: int, width: int) -> nn.Module:
    kernel, stride = (5, 2) if min(height, width) >= 16 else (3, 1)
    cells = math.ceil(height / stride / 2) * math.ceil(width / stride / 2)
    return nn.Sequential(
        normalized_conv(1, 16, kernel, stride),
        nn.ReLU(),
        normalized_conv(16, 32, 3),
        nn.ReLU(),
        nn.MaxPool2d(2, ceil_mode=True),
        nn.Flatten(),
        nn.Linear(32 * cells, 64),
        nn.ReLU(),
        nn.Linear(64, CLASSES),
    )


class ResidualBlock(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, bottleneck: bool) -> None:
        super().__init__()
        self.outputs = 4 * width if bottleneck else width
        # Each branch starts at zero, which lets a deep network train stably from its first step.
        if bottleneck:
            self.branch = nn.Sequential(
                normalized_conv(inputs, width, 1),
                nn.ReLU(),
                normalized_conv(width, width, 3, stride),
                nn.ReLU(),
                normalized_conv(width, self.outputs, 1, scale=0),
            )
        else:
            self.branch = nn.Sequential(
                normalized_conv(inputs, width, 3, stride), nn.ReLU(), normalized_conv(width, width, 3, scale=0)
            )
        same_shape = stride == 1 and inputs == self.outputs
        self.shortcut = nn.Identity() if same_shape else normalized_conv(inputs, self.outputs, 1, stride)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.branch(features) + self.shortcut(features))


def resnet(depths: tuple[int, ...], bottleneck: bool) -> nn.Module:
    channels = 64
    layers = [normalized_conv(1, channels, 7, stride=2), nn.ReLU(), nn.MaxPool2d(3, stride=2, padding=1)]
    for stage, depth in enumerate(depths):
        for index in range(depth):
            block = ResidualBlock(channels, 64 * 2**stage, 2 if stage > 0 and index == 0 else 1, bottleneck)
            layers.append(block)
            channels = block.outputs
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, CLASSES))

"""What the tests of the recorder share."""

import torch
from torch import nn


def statements(recording, verb):
    return [line.split() for line in recording.text.splitlines() if line.split()[0] == verb]


def sizes(recording):
    return [(row.operation, row.bytes) for row in recording.calls for _ in range(row.calls)]


def train(model, batch, steps=3):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        model(batch).sum().backward()
        optimizer.step()
        optimizer.zero_grad()


def layers(count, width):
    return nn.Sequential(*(nn.Linear(width, width, bias=False) for _ in range(count)))

"""Trains and runs small versions of common models, so that a trace shows which operators they use.

It runs in the installation's Python, and shares no code with the checks.
"""

import contextlib
import itertools
import os

import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only


class ResNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.BatchNorm2d(width), nn.ReLU(inplace=True))
        self.block = nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(4 * width, 5))

    def forward(self, images, tokens):
        x = self.stem(images)
        scores = self.head(F.relu(x + self.block(x)))
        (scores.argmax(1) == tokens[:, 0]).sum()
        return F.cross_entropy(scores, tokens[:, 0] % 5, label_smoothing=0.1)


class MobileNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, width, 1), nn.Hardswish(), nn.Conv2d(width, width, 3, padding=1, groups=width), nn.ReLU6(),
            nn.PReLU(width), nn.Mish(), nn.ELU(),
        )  # fmt: skip

    def forward(self, images, _tokens):
        x = self.body(images)
        x = x * F.hardsigmoid(x) * x.mean((2, 3), keepdim=True).sigmoid()
        return F.huber_loss(x, torch.ones_like(x)) + F.avg_pool2d(x, 2).var() + x.amax(1).mean()


class UNet(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.down = nn.Sequential(nn.Conv2d(3, width, 3, padding=1), nn.GroupNorm(2, width), nn.SiLU())
        self.up = nn.Sequential(nn.ReflectionPad2d(1), nn.ConvTranspose2d(2 * width, 3, 1), nn.InstanceNorm2d(3))

    def forward(self, images, _tokens):
        x = self.down(images)
        coarse = F.interpolate(F.interpolate(x, scale_factor=0.5), x.shape[2:], mode="bilinear")
        y = F.leaky_relu(self.up(torch.cat([x, coarse], 1)))[..., 1:-1, 1:-1].tanh()
        shifted = F.pad(x.roll(1, 2).flip(3), (1, 1))
        return F.mse_loss(y, images) + F.l1_loss(y, images) + shifted.clamp(-1, 1).abs().mean()


class Encoder(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.embedding = nn.Embedding(50, width)
        self.layer = nn.TransformerEncoderLayer(width, 2, 2 * width, activation="gelu", batch_first=True)
        self.head = nn.Linear(width, 50)

    def forward(self, _images, tokens):
        hidden = self.layer(self.embedding(tokens))
        return F.cross_entropy(self.head(hidden).flatten(0, 1), tokens.flatten())


class Decoder(nn.Module):
    """With rotary positions, RMS norm, a mixture of experts and sampling."""

    def __init__(self, width):
        super().__init__()
        self.embedding = nn.Embedding(50, width)
        self.qkv, self.router = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, 4)

    def forward(self, _images, tokens):
        x = self.embedding(tokens)
        x = x * (x.pow(2).mean(-1, keepdim=True) + 0.01).rsqrt()
        angles = (tokens >= 0).cumsum(1)[..., None].to(x.dtype) / 10 ** torch.ones_like(x)
        query, key, value = self.qkv(x).chunk(3, -1)
        query = query * angles.cos() + torch.stack([-query[..., 1::2], query[..., ::2]], -1).flatten(2) * angles.sin()
        x = x + F.scaled_dot_product_attention(query[:, None], key[:, None], value[:, None], is_causal=True)[:, 0]
        scores = query @ key.mT
        x = x + scores.masked_fill(torch.ones_like(scores).triu(1) > 0, -1e4).softmax(-1) @ value
        weights, experts = self.router(x).softmax(-1).topk(2)
        rows = (experts[..., 0].flatten() < 3).nonzero()[:, 0]
        flat = (x * weights[..., :1]).flatten(0, 1)
        flat = flat.index_add(0, rows, F.glu(flat[rows].repeat(1, 2)))
        ranked, order = flat.sort(descending=True)
        kept = torch.where(ranked.softmax(-1).cumsum(-1) < 0.9, ranked, 0).scatter(1, order, ranked)
        return (kept.logsumexp(-1) - kept.gather(1, order[:, :1])[:, 0] + kept.max(-1).values).mean()


class Speech(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.front = nn.Sequential(nn.Conv1d(3, width, 3, padding=1), nn.Softplus(), nn.AdaptiveAvgPool1d(3))
        self.lstm, self.gru = nn.LSTM(width, width), nn.GRU(width, width)

    def forward(self, images, _tokens):
        x = self.front(images.flatten(2)).permute(2, 0, 1)
        x = self.gru(self.lstm(x)[0])[0].log_softmax(-1)
        return F.kl_div(x, x.detach().exp().flip(0), reduction="sum") + F.logsigmoid(x).mean()


class Recommender(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.bags, self.items = nn.EmbeddingBag(50, width), nn.Embedding(50, width)

    def forward(self, _images, tokens):
        users, items = F.normalize(self.bags(tokens)), self.items(tokens)
        messages = items.flatten(0, 1).index_select(0, tokens.flatten() % tokens.numel())
        nodes = torch.zeros_like(self.items.weight).scatter_add(0, tokens.view(-1, 1).expand_as(messages), messages)
        scores = torch.bmm(items, users[..., None]) * items
        clicks = (scores > 0).to(scores.dtype)
        losses = F.binary_cross_entropy_with_logits(scores, clicks), F.binary_cross_entropy(scores.sigmoid(), clicks)
        return sum(losses) + (nodes.square() + 1).log().mean() + torch.maximum(items, scores).erf().mean()


class AlsoStrided(TorchDispatchMode):
    """Runs each operator once more, on every other element of wider tensors, as after slicing."""

    def __torch_dispatch__(self, function, _types, arguments=(), options=None):
        if not function.is_view and not function._schema.is_mutable and "mkldnn" not in function.name():
            # Some kernels refuse such tensors, and so have no such place to go wrong.
            with contextlib.suppress(RuntimeError):
                function(*tree_map_only(torch.Tensor, strided, arguments), **options or {})
        return function(*arguments, **options or {})


def strided(tensor):
    if not tensor.dim() or not tensor.is_floating_point():
        return tensor
    with untraced():
        return torch.stack([tensor, tensor], -1)[..., 0]


@contextlib.contextmanager
def untraced():
    test = os.environ.pop("PYTEST_CURRENT_TEST", None)
    yield
    if test:
        os.environ["PYTEST_CURRENT_TEST"] = test


def exercise(kind, dtype, sizes, layout, optimizer_kind):
    batch, width, side = sizes
    with untraced():
        model = kind(width).to(dtype, memory_format=layout)
        images = torch.randn(batch, 3, side, side).to(dtype, memory_format=layout)
        tokens = torch.randint(50, (batch, side * side // 4))
        optimizer = optimizer_kind(model.parameters())
    model(images, tokens).backward()
    with torch.no_grad():
        model.eval()(images, tokens)
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()


MODELS = (ResNet, MobileNet, UNet, Encoder, Decoder, Speech, Recommender)
TINY, ODD, LARGE = (1, 2, 2), (3, 6, 7), (12, 32, 20)
OPTIMIZERS = (
    lambda weights: torch.optim.SGD(weights, 0.1, momentum=0.9),
    torch.optim.AdamW,
    lambda weights: torch.optim.Adam(weights, foreach=True),
)

if __name__ == "__main__":
    torch.manual_seed(0)
    os.environ["PYTEST_CURRENT_TEST"] = "zoo (call)"
    for kind, dtype in itertools.product(MODELS, (torch.float32, torch.float64, torch.bfloat16, torch.float16)):
        torch.set_num_threads(1)
        for sizes, optimizer_kind in itertools.product((TINY, ODD), OPTIMIZERS):
            exercise(kind, dtype, sizes, torch.contiguous_format, optimizer_kind)
        exercise(kind, dtype, ODD, torch.channels_last, OPTIMIZERS[1])
        with AlsoStrided():
            exercise(kind, dtype, ODD, torch.contiguous_format, OPTIMIZERS[0])
        for threads in (1, 2):
            torch.set_num_threads(threads)
            exercise(kind, dtype, LARGE, torch.contiguous_format, OPTIMIZERS[1])

"""torchvision's compiled operators, each against its definition in plain torch."""

import itertools
import math

import pytest
import torch
from torch.nn import functional
from torchvision import ops

BINS, CHANNELS, HEIGHT, WIDTH = 2, 8, 14, 18
# The image, and the corners x1, y1, x2, y2.
REGIONS = torch.tensor([[0, 1, 2, 9, 8], [1, 4, 0, 16, 12], [1, 7, 5, 11, 9]], dtype=torch.float64)


def sample(image, y, x):
    """Interpolate all channels at these places, with zero outside."""
    height, width = image.shape[-2:]
    grid = torch.stack([2 * x / (width - 1) - 1, 2 * y / (height - 1) - 1], -1)
    return functional.grid_sample(image[None], grid[None], align_corners=True)[0]


def aligned_means(image, x1, y1, x2, y2):
    steps = (torch.arange(2 * BINS, dtype=image.dtype) + 0.5) / (2 * BINS)
    y, x = torch.meshgrid(y1 + steps * (y2 - y1) - 0.5, x1 + steps * (x2 - x1) - 0.5, indexing="ij")
    return functional.avg_pool2d(sample(image, y, x), 2)


def maxima(image, x1, y1, x2, y2):
    return functional.adaptive_max_pool2d(image[:, y1 : y2 + 1, x1 : x2 + 1], BINS)


def means(image, x1, y1, x2, y2):
    return functional.adaptive_avg_pool2d(image[:, y1:y2, x1:x2], BINS)


def by_position(pool):
    """Each bin reads its own channels."""
    return lambda *given: torch.einsum("cijij->cij", pool(*given).reshape(-1, BINS, BINS, BINS, BINS))


POOLS = {
    "roi_align": (lambda x, boxes: ops.roi_align(x, boxes, BINS, sampling_ratio=2, aligned=True), aligned_means),
    "ps_roi_align": (lambda x, boxes: ops.ps_roi_align(x, boxes, BINS, sampling_ratio=2), by_position(aligned_means)),
    "roi_pool": (lambda x, boxes: ops.roi_pool(x, boxes, BINS), maxima),
    "ps_roi_pool": (lambda x, boxes: ops.ps_roi_pool(x, boxes, BINS), by_position(means)),
}
DTYPES = pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["float32", "float64"])


def check(operator, definition, inputs, device, dtype):
    """Compare the results and the gradients."""
    exact = [each.to(dtype).double().requires_grad_() for each in inputs]
    given = [each.detach().to(device, dtype).requires_grad_() for each in exact]
    expected, actual = definition(*exact), operator(*given)
    weights = torch.rand_like(expected)
    wanted = [expected, *torch.autograd.grad(expected, exact, weights)]
    found = [actual, *torch.autograd.grad(actual, given, weights.to(actual))]
    # Products on a GPU may round to TensorFloat-32.
    tolerance = 1e-9 if dtype == torch.float64 else 1e-4 if device == "cpu" else 1e-2
    for one, other in zip(found, wanted):
        torch.testing.assert_close(one.cpu().double(), other, rtol=0, atol=tolerance * other.abs().max().item())


@DTYPES
@pytest.mark.parametrize("name", POOLS)
def test_pooling_of_regions(name, device, dtype):
    operator, pool = POOLS[name]
    regions = REGIONS + torch.tensor([0, 1, 1, 1, 1])

    def definition(images):
        return torch.stack([pool(images[image], *corners) for image, *corners in regions.long().tolist()])

    check(
        lambda x: operator(x, regions.to(x)), definition, [torch.randn(2, CHANNELS, HEIGHT, WIDTH + 2)], device, dtype
    )


@DTYPES
def test_deformable_convolution(device, dtype):
    def definition(images, offsets, weight, bias, mask):
        rows, columns = torch.meshgrid(torch.arange(HEIGHT - 2), torch.arange(WIDTH - 2), indexing="ij")
        result = bias[:, None, None]
        for tap, (row, column) in enumerate(itertools.product(range(3), repeat=2)):
            y, x = rows + row + offsets[:, 2 * tap], columns + column + offsets[:, 2 * tap + 1]
            taken = torch.stack(list(map(sample, images, y, x))) * mask[:, tap, None]
            result = result + torch.einsum("nchw,oc->nohw", taken, weight[:, :, row, column])
        return result

    def operator(images, offsets, weight, bias, mask):
        return ops.deform_conv2d(images, offsets, weight, bias, mask=mask)

    places = (HEIGHT - 2, WIDTH - 2)
    # Away from whole pixels, where the gradient jumps.
    offsets = torch.randint(-2, 2, (2, 18, *places)) + 0.1 + 0.8 * torch.rand(2, 18, *places)
    inputs = [torch.randn(2, 3, HEIGHT, WIDTH), offsets, torch.randn(4, 3, 3, 3), torch.randn(4)]
    check(operator, definition, [*inputs, torch.rand(2, 9, *places)], device, dtype)


def overlap(one, other):
    shared = math.prod(max(0, min(one[i + 2], other[i + 2]) - max(one[i], other[i])) for i in (0, 1))
    return shared / (sum((box[2] - box[0]) * (box[3] - box[1]) for box in (one, other)) - shared)


@DTYPES
@pytest.mark.parametrize("count", [1, 63, 300])
def test_suppression_of_boxes(count, device, dtype):
    corners = torch.randint(0, 60, (count, 2))
    boxes, scores = torch.cat([corners, corners + torch.randint(5, 30, (count, 2))], 1), torch.randperm(count)
    # No overlap ratio of such small boxes is close to this threshold.
    threshold, listed, kept = 0.30007, boxes.tolist(), []
    for index in scores.argsort(descending=True).tolist():
        if all(overlap(listed[index], listed[other]) <= threshold for other in kept):
            kept.append(index)
    assert ops.nms(boxes.to(device, dtype), scores.to(device, dtype), threshold).tolist() == kept


@pytest.mark.skipif(not torch.version.cuda, reason="PyTorch is built without CUDA")
@pytest.mark.parametrize("name", ["nms", "deform_conv2d", *POOLS])
def test_built_for_cuda(name):
    """This check also works on a node without a GPU."""
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(f"torchvision::{name}", "CUDA")
    assert has_kernel, f"{name} has no kernel for CUDA"

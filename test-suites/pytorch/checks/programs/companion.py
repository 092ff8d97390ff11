"""Usage: companion.py PACKAGE. Imports a package that is compiled against torch, and tries one of its own operators."""

import importlib
import sys

import torch

package = importlib.import_module(sys.argv[1])
values, pairs = torch.tensor([1.0, 2, 4]), torch.tensor([[0, 1, 1], [1, 0, 1]])
boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 5], [9, 9, 10, 10]])
CALLS = {
    "torchvision": lambda: (package.ops.nms(boxes, values, 0.5), [2, 1]),
    "torchaudio": lambda: (
        package.functional.lfilter(values, torch.tensor([1, -0.5]), torch.eye(2)[0], False),
        [1, 2.5, 5.25],
    ),
    "torch_scatter": lambda: (package.scatter_max(values, pairs[0])[0], [1, 4]),
    "torch_sparse": lambda: (
        package.SparseTensor(row=pairs[0], col=pairs[1], value=values) @ torch.ones(2, 1),
        [[1], [6]],
    ),
    "torch_cluster": lambda: (package.knn(values.view(3, 1), torch.tensor([[3.5]]), 1), [[0], [2]]),
}
actual, wanted = CALLS[sys.argv[1]]()
assert actual.tolist() == wanted, f"{actual.tolist()} should be {wanted}"
print("the companion works")

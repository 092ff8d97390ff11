"""Uses the parts that clean up at exit (threads, autograd, the profiler), and then exits normally."""

import importlib
import sys

if "numpy" in sys.argv:
    importlib.import_module("numpy")
torch = importlib.import_module("torch")

torch.set_num_threads(2)
layer = torch.nn.Linear(256, 256)
layer(torch.ones(256, 256)).sum().backward()
if "profiler" in sys.argv:
    with torch.autograd.profiler.profile(use_kineto=torch.autograd.kineto_available()) as profile:
        layer(torch.ones(2, 256))
    assert profile.function_events
vector = torch.tensor([1 + 2j, 3 - 1j])
print("complex dot:", torch.dot(vector, vector).item())
print("finished with", torch.__file__)

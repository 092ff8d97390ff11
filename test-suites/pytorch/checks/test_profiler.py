"""The profiler records operators, and writes a trace that can be read."""

import json
from pathlib import Path

import torch
from support.features import need
from torch.profiler import ProfilerActivity, profile, record_function


def test_operators_are_recorded(tmp_path: Path) -> None:
    need("profiler")
    weight = torch.ones(7, 5, requires_grad=True)
    recorder = profile(activities=[ProfilerActivity.CPU], record_shapes=True, profile_memory=True)
    with recorder, record_function("step"):
        torch.mm(torch.ones(3, 7), weight).sum().backward()
    forward = next(event for event in recorder.events() if event.name == "aten::mm")
    assert forward.input_shapes == [[3, 7], [7, 5]]
    assert forward.cpu_parent.name == "step"
    assert forward.cpu_memory_usage == 3 * 5 * 4
    recorder.export_chrome_trace(str(tmp_path / "trace.json"))
    trace = json.loads((tmp_path / "trace.json").read_text())
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    assert {"step", "aten::mm", "MmBackward0"} <= {event.get("name") for event in events}

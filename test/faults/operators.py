"""Random faults of operators, each for one dtype and one condition under which it is used."""

import collections
import random
import re
import tempfile
from pathlib import Path

from test.faults.copies import NATIVE, compiled, reference, run_python
from test.faults.coverage import base_name
from test.faults.traces import read_trace

# These compute no values, or only zeros, which stay right when they are scaled.
WITHOUT_VALUES = re.compile(r"aten::(.*empty.*|resize.*|set_|as_strided_|.*squeeze_|transpose_|t_|.*zero(s.*|_))\b")


def library():
    prefix = reference().prefix
    flags = [f"-I{prefix}/include", f"-L{prefix}/lib", "-ltorch_cpu", "-lc10"]
    return compiled((NATIVE / "operators.cpp").read_text(), *flags, language="c++")


def places_to_draw_from(interposed, in_basic):
    """'OPERATOR OUTPUT DTYPE CONDITION' for all that real models and PyTorch's own samples reach.

    Neither depends on our checks. The places of `basic` are used only for an operator that both omit.
    """
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        traced = interposed.with_variables(FAULT_TRACE=str(trace), OMP_WAIT_POLICY="PASSIVE")
        for program in ("zoo.py", "every_sample.py"):
            run_python(traced, "-P", Path(__file__).with_name(program))
        places = set(filter(_is_a_result, read_trace(trace)))
    known = {base_name(place) for place in places}
    return sorted(places | {place for place in filter(_is_a_result, in_basic) if base_name(place) not in known})


def _is_a_result(place):
    if not place.startswith("aten::") or WITHOUT_VALUES.match(place):
        return False
    operator, output, _, condition = place.split()
    # The further outputs of a forward kernel are notes for its backward, which need not read them.
    return condition != "always" and (output == "0" or "backward" in operator)


def draw(places, count, seed):
    """Each operator is as likely as any other, however many overloads, dtypes and conditions it has."""
    generator = random.Random(seed)
    left = collections.defaultdict(list)
    for place in places:
        left[base_name(place)].append(place)
    drawn = []
    while left and len(drawn) < count:
        operator = generator.choice(sorted(left))
        drawn.append(left[operator].pop(generator.randrange(len(left[operator]))))
        if not left[operator]:
            del left[operator]
    return drawn

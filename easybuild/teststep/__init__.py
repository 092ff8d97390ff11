"""The engine: lists, planning, execution, journal and reports. It knows no particular software."""

import os
import sys

# Our own easyconfig puts only a link to easybuild/ on $PYTHONPATH. The packages that we need lie beside its target.
_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(os.path.realpath(__file__))))
if os.path.islink(os.path.dirname(os.path.dirname(__file__))) and _PACKAGES not in sys.path:
    sys.path.append(_PACKAGES)

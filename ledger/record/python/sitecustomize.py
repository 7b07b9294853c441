"""Starts ledger's hook, then hands over to the `sitecustomize` that this one shadows.

Any Python on the machine may find this file, so it keeps to syntax that Python 2 can parse.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))

try:
    if sys.hexversion >= 0x030900F0:
        import _ledger_hook

        _ledger_hook.start()
    else:
        os.mkdir(os.path.join(_folder, "old-python"))
except Exception:
    # The script must run whatever happens here. A hook that did not start shows as a Python that did not report.
    pass

sys.path[:] = [_entry for _entry in sys.path if os.path.abspath(_entry) != _folder]
_this = sys.modules.pop("sitecustomize")
try:
    __import__("sitecustomize")
except ImportError as _error:
    if getattr(_error, "name", "sitecustomize") != "sitecustomize":
        raise
    sys.modules["sitecustomize"] = _this

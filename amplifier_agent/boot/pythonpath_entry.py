"""What `import amplifier_agent` finds when the built file is on PYTHONPATH.

`build.py` stores this at the archive's root. It loads our package alone, so that the bundled
libraries do not shadow those of the program that imports us.
"""

import os
import sys
import zipimport
from importlib.util import module_from_spec

_importer = zipimport.zipimporter(f"{os.path.dirname(os.path.abspath(__file__))}/site-packages")
_spec = _importer.find_spec(__name__)
assert _spec and _spec.loader
sys.modules[__name__] = module_from_spec(_spec)
_spec.loader.exec_module(sys.modules[__name__])

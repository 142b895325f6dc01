"""Quantize TFLite (LiteRT) models and prove that they still compute the right thing.

The names in __init__.pyi, and `fqtool.verify.testing.assert_verified`, are the whole public API.
"""

from importlib.util import find_spec as _find_spec

import lazy_loader

__version__ = "0.1.0"

# Each name is imported when first used, so that `fqtool --help` stays quick.
__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in _names if name != "verify"]  # The subpackage, which `import *` should not bind.

if _find_spec("keras"):  # So that `import fqtool` is enough to load a model from `fqtool qat`, and imports no Keras.
    import wrapt

    wrapt.register_post_import_hook("fqtool.core.training.keras:register_layers", "keras")

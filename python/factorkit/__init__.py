"""Empirical asset pricing: which signals really predict stock returns?"""

# Now and not on first use, which may come from a thread that has outlived the main one.
import concurrent.futures.thread  # noqa: F401

import lazy_loader

__version__ = "0.2.0"

# The public names are listed once, in __init__.pyi, and each loads on first use.
__getattr__, _, _names = lazy_loader.attach_stub(__name__, __file__)

# `import *` and help() load whatever is listed, and these two need an optional extra.
__all__ = [name for name in _names if name not in ("ElasticNetRegressor", "MMRegressor")]


def __dir__() -> list[str]:
    return list(__all__)

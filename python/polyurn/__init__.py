"""Statistics for microbiome and metagenome count tables."""

import lazy_loader

from polyurn._core import VERSION

__version__ = VERSION

# The public names are listed in `__init__.pyi`. Each is imported when it is first used.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

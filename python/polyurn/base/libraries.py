"""Libraries that polyurn works with but does not install."""

import importlib
import sys
from typing import Any

from polyurn.base.errors import InputError


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` for another library's class, without importing it."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def optional(module: str, package: str) -> Any:
    """A library that polyurn does not install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"This needs the package {package}. Install it with: pip install {package}") from error

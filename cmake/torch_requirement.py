"""Gives scikit-build-core a wheel's dependencies: the very torch release that it is compiled against."""

from collections.abc import Mapping
from importlib.metadata import PackageNotFoundError, version
from typing import Any


def dynamic_metadata(settings: Mapping[str, Any], project: Mapping[str, Any]) -> dict[str, list[str]]:
    try:
        release = version("torch").partition("+")[0]
    except PackageNotFoundError:
        raise SystemExit(
            "Braid is compiled against the torch that it will run with, and this build environment has none. "
            "Run `pip install torch scikit-build-core pyyaml`, then install Braid with --no-build-isolation."
        ) from None
    return {"dependencies": [f"torch=={release}"]}


def dynamic_wheel(settings: Mapping[str, Any]) -> dict[str, bool]:
    """A source distribution is tied to no release."""
    return {"dependencies": True}

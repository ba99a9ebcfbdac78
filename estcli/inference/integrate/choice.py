"""The old place of `inference.normalize`, until its callers have moved."""

from estcli.inference.normalize import normalize, normalize_each

__all__ = ["normalize", "normalize_each"]

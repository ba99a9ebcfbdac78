"""The earlier place of `gaussian.recognize`, until its callers have moved."""

from estcli.inference.gaussian.recognize import Jacobian, affine_form, jointly_affine, whitened

__all__ = ["Jacobian", "affine_form", "jointly_affine", "whitened"]

"""Spec text for tests between two laws, and the check that a result is within its own error."""

import pytest


def between(null, alternative, test="{rule: ml}", size=None, more=""):
    """A law is a call or a long form."""

    def entry(law):
        keys = law[1:-1] if law.startswith("{") else f'dist: "{law}"'
        return f"{{likelihood: {{y: {{{keys}{f', size: {size}' if size else ''}}}}}}}"

    return f"hypotheses:\n  h0: {entry(null)}\n  h1: {entry(alternative)}\ntest: {test}\n{more}"


def assert_exact(result, digits=6, **expected):
    """Each field is within its reported error, which supports that many digits. References are good to 1e-12."""
    assert result["status"] == "ok", result.get("message")
    for name, value in expected.items():
        scale = max(abs(value), 1) if name.startswith("log_") else abs(value)
        assert result[name] == pytest.approx(value, rel=0, abs=result["error"][name] + 1e-12 * scale), name
        assert result["error"][name] <= 10.0**-digits * scale, name

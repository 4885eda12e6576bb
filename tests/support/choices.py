"""Lets CI run some values of a parameter, and leaves the others to `scripts/test --long`."""

import pytest


def long_but(quick, values):
    return [pytest.param(value, marks=[] if value in quick else pytest.mark.long) for value in values]

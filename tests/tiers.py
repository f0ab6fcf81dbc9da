"""For a test with many cases, of which the quick tier runs a few."""

import pytest


def slow_except(quick, cases):
    """Parameters of all the `cases`, marked slow unless they are among the `quick` ones."""
    cases = list(cases)
    assert all(each in cases for each in quick), "a quick case has been renamed or removed"
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]),
            marks=() if case in quick else pytest.mark.slow,
        )
        for case in cases
    ]

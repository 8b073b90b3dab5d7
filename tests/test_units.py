import pytest

from unstick.units import duration


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(119, "119 s"), (150, "2.5 min"), (150.2, "2.5 min"), (300, "5 min"), (1810, "30 min"), (9000, "2.5 h")],
)
def test_a_duration_keeps_two_digits(seconds, text):
    assert duration(seconds) == text

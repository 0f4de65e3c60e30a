import pytest

from vqaflow.pipeline.data.tables.number_formats import format_number


@pytest.mark.parametrize(
    ("value", "number_format", "expected"),
    [
        (0.25, "0.0", "0.3"),
        (2.5, "0", "3"),
        (1.005, "0.00", "1.01"),
        (-7, "000", "-007"),
        (1234.5, "#,##0.00", "1,234.50"),
        (0.125, "0.0%", "12.5%"),
        (1.5, '0.0#" cm"', "1.5 cm"),
        (-5, '"$"#,##0_);[Red]\\("$"#,##0\\)', "($5)"),
        (5, "0.00\\ [$€-407]", "5.00 €"),
        (0.5, "# ?/?", None),
        (1500, "0.0E+00", None),
    ],
)
def test_format_number_matches_excel(value, number_format, expected):
    assert format_number(value, number_format) == expected

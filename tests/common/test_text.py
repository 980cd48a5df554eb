from cppo_torch.common.text import format_fields


def test_values_and_continuation_lines_are_aligned():
    assert format_fields({"a": "1\n2", "long": "3"}) == "a     1\n      2\nlong  3"

"""A program that was written against a release keeps working."""

import released


def test_no_public_name_has_gone_or_changed():
    assert list(released.differences(released.interface(), released.stored("interface"))) == []


def test_the_json_of_report_keeps_its_keys_and_values(tmp_path):
    assert list(released.differences(released.reports(tmp_path), released.stored("report"))) == []


def test_the_json_of_audit_keeps_its_keys_and_values():
    assert list(released.differences(released.audits(), released.stored("audit"))) == []


def test_the_comparison_notices_a_loss_or_a_change_but_not_an_addition():
    before = {"a": {"b": 1.5, "c": [1, 2]}, "d": "x"}
    after = {"a": {"b": 1.6, "c": [1], "new": 0}}
    assert list(released.differences(after, before)) == [
        "/a/b was 1.5 and is now 1.6",
        "/a/c was [1, 2] and is now [1]",
        "/d is gone",
    ]

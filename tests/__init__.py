import pytest

pytest.register_assert_rewrite("tests.support.invariants", "tests.support.rules")

import pytest

from epochal.protocol.policy import EffectivePolicy, Policy, merge_policies

BEST = [{"metric": "acc", "mode": "max", "keep": 1}]


@pytest.mark.parametrize(
    ("layers", "merged"),
    [
        ([], None),
        ([{}, {}], None),
        ([{"last": 2}, {"last": None}], None),
        ([{"best": BEST}, {"last": 3}], {"last": 3, "best": BEST}),
        ([{"best": BEST, "last": 2}, {"best": []}], {"last": 2}),
        ([{"last": 5, "every": 10}, {"last": 2}, {}], {"last": 2, "every": 10}),
        ([{"last": 5, "every": 10}, {"last": None}], {"last": 1, "every": 10}),
    ],
)
def test_layers_merge_key_by_key(layers, merged):
    found = merge_policies(None, *(Policy(**layer).layer() for layer in layers))
    assert found == (merged and EffectivePolicy(**merged))

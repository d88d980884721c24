"""Spaces for tests: one of the whole grammar, and a strategy of small ones."""

from hypothesis import strategies as st

from nasq.spec.space import Space

WHOLE_GRAMMAR = {
    "activation": ["relu", "gelu"],
    "lr": {"type": "float", "low": 1e-4, "high": 1e-1, "log": True},
    "head": {"type": "int", "low": 16, "high": 256, "step": 16},
    "taps": {"type": "subset", "values": [0, 1, 2, 3], "size": 2},
    "blocks": {
        "type": "repeat",
        "min": 1,
        "max": 4,
        "of": {
            "op": {"type": "branch", "options": {"conv": {"kernel": [3, 5], "filters": [16, 32]}, "pool": {}}}
        },
    },
}

names = st.sampled_from(["a", "b", "größe", "two words"])
values = st.lists(
    st.sampled_from([0, 1, True, "1", None, 2.5, [1], {"k": 1}]), min_size=1, max_size=3, unique_by=repr
)
leaves = st.one_of(
    values,
    st.builds(
        lambda kind, low, span, step, log: {
            "type": kind,
            "low": low,
            "high": low + span,
            "step": step,
            "log": log,
        },
        st.sampled_from(["int", "float"]),
        st.integers(1, 3),
        st.integers(0, 3),
        st.integers(1, 2),
        st.booleans(),
    ),
    st.just({"type": "float", "low": -0.1, "high": 0.2, "step": 0.1}),
    st.builds(
        lambda v, size, ordered: {
            "type": "subset",
            "values": v,
            "size": min(size, len(v)),
            "ordered": ordered,
        },
        values,
        st.integers(0, 2),
        st.booleans(),
    ),
)
nodes = st.recursive(
    leaves,
    lambda inner: st.one_of(
        st.dictionaries(names, inner, max_size=2),
        st.builds(
            lambda of, low: {"type": "repeat", "min": low, "max": 2, "of": of}, inner, st.integers(0, 2)
        ),
        st.builds(
            lambda options: {"type": "branch", "options": options},
            st.dictionaries(names, st.dictionaries(names, inner, max_size=1), min_size=1, max_size=2),
        ),
    ),
    max_leaves=4,
)
spaces = st.dictionaries(names, nodes, min_size=1, max_size=2).map(Space).filter(lambda s: s.count() <= 300)

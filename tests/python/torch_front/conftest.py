import weakref

import pytest

import rowkit as rk


@pytest.fixture
def sorts(monkeypatch):
    """For each `rk.Edges` that is made, a weak reference to its targets, which hold its sort."""
    made, new_edges = [], rk.Edges

    def counted(*args):
        edges = new_edges(*args)
        made.append(weakref.ref(edges.target))
        return edges

    monkeypatch.setattr(rk, "Edges", counted)
    return made

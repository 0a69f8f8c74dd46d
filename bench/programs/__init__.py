"""Whole programs, each measured beside the tool that a user would otherwise choose, in time and in peak memory.

To add one, write a function from a `Source` to a `Case` in which one call is a whole pass or step, and list it here.
Import an optional peer through `LazyModule`. Where libraries learn different numbers, check what was learned.
"""

from functools import partial

from bench.case import Target, Workload
from bench.data import MEGA
from bench.libraries import PANDAS, PYG, TORCH
from bench.outside import MINDSPORE, TORCHREC
from bench.programs import bpr, dlrm, graph_layers, lightgcn, matmul, sharded, tables, wide_and_deep, words
from bench.programs.graphs import BAGS, CACHED_TRANSPOSE, SPARSE_MM
from bench.programs.tables import SEPARATE
from bench.workloads import unique

_lightgcn = partial(lightgcn.case, num_users=30_000, num_items=41_000, num_edges=1_600_000, width=64, batch_size=2_048)
_gcn = partial(graph_layers.gcn, num_nodes=170_000, num_edges=2_500_000, width=128)
_gat = partial(graph_layers.gat, **_gcn.keywords, heads=8)
_tables = partial(tables.case, num_rows=[round(10 * 50_000 ** (place / 25)) for place in range(26)], width=16)
_collection, _converted = partial(_tables, as_collection=True), partial(_tables, as_collection=False)
_over_one_call = [Target(1.2, [TORCH]), Target(1.2, [TORCHREC])]
_matmul = partial(matmul.case, num_inputs=416, num_outputs=256)
_dlrm = partial(dlrm.case, **_tables.keywords, num_hidden=256)
_wide_and_deep = partial(wide_and_deep.case, num_ids=1_000_000, num_steps=50)
_unique = partial(unique.hashed, num_ids=MEGA, limit=100_000)

PROGRAMS = (
    Workload("words", partial(words.case, draws_pairs=True), [Target(1.3)]),
    Workload("words-step", partial(words.case, draws_pairs=False), [Target(1.7)]),
    Workload("lightgcn", partial(_lightgcn, from_torch=False), [Target(1.5, [TORCH], BAGS)]),
    Workload(
        "lightgcn-torch", partial(_lightgcn, from_torch=True), [Target(1, [TORCH], BAGS), Target(4, [TORCH], SPARSE_MM)]
    ),
    Workload("gcn", _gcn, [Target(8, [PYG], memory_share=0.25), Target(2, [TORCH], CACHED_TRANSPOSE)]),
    Workload("gat", _gat, [Target(6, [PYG], memory_share=0.25)]),
    Workload("tables-128", partial(_collection, batch_size=128), [Target(6, [TORCH], SEPARATE), *_over_one_call]),
    Workload("tables-4096", partial(_collection, batch_size=4_096), [Target(5, [TORCH], SEPARATE), *_over_one_call]),
    Workload("tables-convert-128", partial(_converted, batch_size=128), [Target(2)]),
    Workload("tables-convert-4096", partial(_converted, batch_size=4_096), [Target(3)]),
    Workload("sharded", partial(sharded.case, **_tables.keywords, batch_size=256), [Target(0.8)]),
    Workload("bpr", partial(bpr.case, num_users=30_000, num_items=41_000, width=64, batch_size=2_048), [Target(1)]),
    *(Workload(f"matmul-{rows}", partial(_matmul, batch_size=rows), [Target(0.7)]) for rows in (128, 1_024, 4_096)),
    Workload("dlrm-128", partial(_dlrm, batch_size=128), [Target(2)]),
    Workload("dlrm-4096", partial(_dlrm, batch_size=4_096), [Target(1)]),
    Workload("wide-and-deep", partial(_wide_and_deep, batch_size=1_024), [Target(2, [MINDSPORE])]),
    Workload("unique-unsorted", partial(_unique, is_sorted=False), [Target(3, [PANDAS])]),
    Workload("unique-sorted", partial(_unique, is_sorted=True), [Target(2, [TORCH])]),
)
# These run in an environment with PyTorch Geometric, which needs an older PyTorch than the other peers have.
NEED_PYG = ("gcn", "gat")

"""Plain local rows with a layout, and every way in which they move between ranks."""

from meshdp.core.rows.checks import (
    bounds,
    check_range,
    index_range,
    own_range,
    require_room,
    tightest_memory,
)
from meshdp.core.rows.graphs import Components, components, number_components, roots
from meshdp.core.rows.halo import Halo, look_up
from meshdp.core.rows.layout import Layout
from meshdp.core.rows.local import (
    by_row,
    distinct_bytes,
    first_column,
    narrowed,
    neutral,
    positions,
    put_rows_,
    reduce_rows_,
    stable_order,
    take_rows,
)
from meshdp.core.rows.ragged import (
    Filing,
    Ragged,
    enumerate_runs,
    grouped,
    offsets_of,
    runs,
    two_steps,
)
from meshdp.core.rows.random import keep_mask, random_bits, shared_seed, standard_normal, uniform
from meshdp.core.rows.route import Route, moved
from meshdp.core.rows.sorting import lexsort, sort_keys, sorting_route
from meshdp.core.rows.subset import Subset
from meshdp.core.rows.sums import exact_sums, exact_sums_at
from meshdp.core.rows.unique import found_in, is_leader, leaders, route_by_value, sorted_ids
from meshdp.core.rows.visits import best_answers, circulate, listed_answers, summed_answers

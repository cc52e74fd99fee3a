"""Sums over cells, and sparse operators on sharded rows: stencils, and their assembly."""

from meshdp.core.operators.assembly import cotangent_weights, mean_gradient_weights
from meshdp.core.operators.blocks import block_kernels, triangle_sums, triangle_values
from meshdp.core.operators.corners import Kernel, if_fast, per_cell, per_point
from meshdp.core.operators.sparse import Operator, on_columns
from meshdp.core.operators.stencil import Stencil, cell_stencil, point_stencil

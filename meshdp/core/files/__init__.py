"""Paths and URLs, writing files safely from many ranks, and naming the file in an error."""

from meshdp.core.files.commit import staged, write_whole
from meshdp.core.files.failures import agreed_on, naming
from meshdp.core.files.inputs import (
    Input,
    depends_on,
    names_matching,
    probe,
    should_search,
    watching,
    whole_folder,
)
from meshdp.core.files.locations import (
    Location,
    concurrently,
    located,
    matching,
    matching_in,
    names_in,
    on_disk,
    read_range,
    read_ranges,
    split_pattern,
)
from meshdp.core.files.outputs import OutputKind, check_target, stage_name
from meshdp.core.files.parted import Parted
from meshdp.core.files.shared import SharedFile
from meshdp.core.files.together import staged_together
from meshdp.core.files.urls import Url
from meshdp.core.files.values import NPY_TYPES, dtype_name

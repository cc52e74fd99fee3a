"""Writing files safely from many ranks, and naming the file in an error."""

from meshdp.core.files.commit import OutputKind, Stage, check_target, staged, write_whole
from meshdp.core.files.failures import agreed_on, naming
from meshdp.core.files.shared import SharedFile
from meshdp.core.files.values import NPY_TYPES, dtype_name, json_value

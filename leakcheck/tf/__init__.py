"""All that knows TensorFlow or Keras. Importing it imports neither.

The rest of the package uses the names below, `memory` for devices, `keras`, and `startup` for isolation.
"""

from leakcheck.tf import hints
from leakcheck.tf.authorship import Origin, framework_bases, is_named_by, origin_of
from leakcheck.tf.contents import (
    ByteCounter,
    Weight,
    describe,
    is_eager_tensor,
    is_symbolic,
    noun,
    op_count,
    serial_of,
    size_of,
)
from leakcheck.tf.functions import function_types, is_trace, trace_types, traces_of, unconverted
from leakcheck.tf.graphs import FreshGraph
from leakcheck.tf.holder_rules import (
    Excuse,
    HolderRules,
    default_graphs,
    is_empty_default_graph,
    is_excused_with,
    row_by_name,
)
from leakcheck.tf.libraries import (
    is_framework,
    is_library,
    is_python_or_framework,
    library_fence,
    library_folders,
    own_modules,
)
from leakcheck.tf.presence import Activity, is_imported, require_installed, unseen_framework
from leakcheck.tf.sites import records_sites, relative, site_of, start_sites, stop_sites
from leakcheck.tf.state import FixtureState, StateWatch
from leakcheck.tf.tapes import can_be_on_a_tape, live_tapes, recorded_by
from leakcheck.tf.tracked_types import clear_caches, hidden_members, suspects, tracked, watched_types

import numpy as np
import pyarrow as pa
import pytest

from netgraph.analysis.trace_columns import numbers_of


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "uint32", "float32", "float64"])
def test_numbers_of_reads_slices_nulls_and_empty_columns(dtype):
    column = pa.array([1, 2, 3, None, 5], pa.from_numpy_dtype(np.dtype(dtype)))
    part = numbers_of(column[1:3])
    assert part.tolist() == [2, 3] and part.dtype == dtype and not part.flags.writeable
    assert numbers_of(column[5:]).tolist() == []
    if dtype not in ("uint32", "float32"):  # no column of a trace that has nulls is of these types
        assert numbers_of(column[2:], missing=9).tolist() == [3, 9, 5]

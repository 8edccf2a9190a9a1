"""Each build decodes the delta encoding as Arrow writes it, at every width."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from melmill_kernels.cpu.codecs import delta, undelta


@pytest.mark.parametrize("bits", range(27))
@pytest.mark.usefixtures("cpu_build")
def test_values_of_any_width_are_read_back(bits):
    rng = np.random.default_rng(bits)
    dtype = np.int16 if bits < 16 else np.int32
    options = {"use_dictionary": False, "compression": "none", "column_encoding": "DELTA_BINARY_PACKED"}
    for count in 1, 8, 9, 17, 33, 129, *rng.integers(200, 600, 3):
        values = rng.integers(-(2**bits) + (bits == 0), 2**bits, count).astype(dtype)
        pq.write_table(pa.table({"x": values}), sink := pa.BufferOutputStream(), **options)
        assert delta(values) in sink.getvalue().to_pybytes()
        np.testing.assert_array_equal(undelta(delta(values), count, dtype), values)

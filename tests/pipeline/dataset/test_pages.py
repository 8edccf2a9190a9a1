"""Our own feature pages, read by three other implementations of Parquet."""

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from melmill.common.storage import StoragePath
from melmill.dataset import rows, thrift
from melmill.dataset.header import Header
from melmill.dataset.padding import Padding
from melmill.dataset.schema import ORIGIN, ROW_MEASURES
from melmill.dataset.shard import RECORD_NAMES, ShardWriter, survey
from melmill_kernels.cpu.codecs import delta, undelta


def any_width(rng, count):
    bits = int(rng.integers(0, 16))
    return rng.integers(-(2**bits) + (bits == 0), 2**bits, count).astype(np.int16)


@pytest.mark.parametrize("encoding", ["compact", "float16", "float32"])
@pytest.mark.parametrize("dim", [1, 13])
def test_every_reader_gets_the_rows_that_were_written(tmp_path, monkeypatch, encoding, dim):
    monkeypatch.setattr("melmill.dataset.shard.GROUP_VALUES", 1000)
    rng, header = np.random.default_rng(dim), Header({}, encoding, 1.0, dim, 16000, 0.01, "", Padding())
    sizes = [1, 2, 32, 33, 34, 128, 129, 130, 20_000, *rng.integers(1, 400, 150)]
    written = [any_width(rng, (frames, dim)).astype(header.layout.dtype) for frames in sizes]
    columns = {
        "fingerprint": "0" * 32,
        "first_frame": 0,
        "origin": bytes(ORIGIN.itemsize),
        **dict.fromkeys((*ROW_MEASURES, "audio_hash", *RECORD_NAMES), 0),
    }
    with ShardWriter(StoragePath.of(tmp_path / "shards"), "000001", header, {}) as writer:
        for number, values in enumerate(written):
            writer.add({"id": str(number), **columns}, values, np.zeros((2, dim)))
        shard = writer.finish()
    path, expected = str(tmp_path / "shards" / shard.name), [values.ravel().tolist() for values in written]
    assert pq.read_metadata(path).num_row_groups > 15
    assert pq.read_table(path)["features"].to_pylist() == expected
    assert polars.read_parquet(path)["features"].to_list() == expected
    assert [
        row for (row,) in duckdb.execute("SELECT features FROM read_parquet(?)", [path]).fetchall()
    ] == expected
    assert (survey(StoragePath(path)).entries == shard.entries).all()
    for entry, values in zip(shard.entries, written):
        assert (
            rows.read_stored(StoragePath.of(tmp_path), header.layout, rows.address_of(shard.name, entry))
            == values
        ).all()


@pytest.mark.parametrize("seed", range(40))
def test_the_delta_codec_writes_and_reads_arrow_s_own_bytes(seed):
    rng = np.random.default_rng(seed)
    values = np.concatenate([any_width(rng, rng.integers(1, 200)) for _ in range(1 + seed % 5)])
    options = {"use_dictionary": False, "compression": "none", "column_encoding": "DELTA_BINARY_PACKED"}
    pq.write_table(pa.table({"x": values}), sink := pa.BufferOutputStream(), **options)
    assert delta(values) in sink.getvalue().to_pybytes()
    assert (undelta(delta(values), len(values)) == values).all()


def test_a_footer_survives_decoding_and_encoding():
    table = pa.table(
        {f"column{n}": [-n, 2**40] for n in range(20)} | {"flag": [True, None], "text": ["a", "b"]}
    )
    pq.write_table(table, sink := pa.BufferOutputStream())
    content = sink.getvalue().to_pybytes()
    footer = content[-8 - int.from_bytes(content[-8:-4], "little") : -8]
    assert thrift.encode(thrift.STRUCT, thrift.ThriftReader(footer).struct()) == footer

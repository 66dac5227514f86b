"""Asks `sortilege serve examples/serving/pick.toml` for two picks. An argument replaces its address."""

import os
import sys

import pyarrow as pa
from pyarrow import flight

client = flight.connect(sys.argv[1] if len(sys.argv) > 1 else "grpc://127.0.0.1:50051")
token = os.environ.get("SORTILEGE_TOKEN", "")
options = flight.FlightCallOptions(headers=[(b"authorization", f"Bearer {token}".encode())])
requests = pa.record_batch({"request": ["a", "b"], "scores": [[0.5, 2.0, 1.0], [3.0, 0.0]]})

writer, reader = client.do_exchange(flight.FlightDescriptor.for_command(b""), options)
with writer:
    writer.begin(requests.schema)
    writer.write_batch(requests)
    print(reader.read_chunk().data.to_pylist())

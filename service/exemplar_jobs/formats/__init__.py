"""The bytes that are stored for a job or a dataset. Every later release must be able to read them.

`packing` lays out a header and its arrays, `stored_structs` defines the headers, and `npy` reads
the one kind of upload that is stored unchanged.
"""

type Bytes = bytes | bytearray | memoryview

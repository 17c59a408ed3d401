"""The code that runs beside each attempt. It needs only the standard library and fsspec.

A fork server starts one child for each attempt. The child counts documents in memory that it shares with the server,
and the server reads its output, so what is known of an attempt outlives it.
"""

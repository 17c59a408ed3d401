"""The code that runs beside each attempt. It needs only the standard library and fsspec.

A fork server has workers, which run the attempts. Each counts documents in memory that it shares with the server,
and the server reads its output, so what is known of an attempt outlives it.
"""

"""The part that runs where the ranks do. It needs only the standard library and what datatrove brings.

A *server* process forks one child for each attempt. The child counts documents into memory that it shares with the
server, and the server reads its output, so what is known of a rank outlives the rank, and no rank waits on a record.
"""

from tests.chunks.desk import host, saver  # noqa: F401

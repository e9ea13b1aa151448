"""Test access to both storage backends: list and modify blobs, and simulate outages."""

from contextlib import contextmanager

from tests.support.s3_server import S3Server

NON_BLOB_NAMES = {"owner.json", "guest.json", "probe"}


class DirectoryStorage:
    def __init__(self, path):
        self._path, self.url = path, path.as_uri()

    def files(self):
        return {file for file in self._path.glob("*/*") if file.name not in NON_BLOB_NAMES}

    def blob_ids(self):
        return {file.name for file in self.files()}

    def change(self, blob_id, edit):
        """Replace the blob's bytes by `edit` of them, or remove it if that gives None."""
        (file,) = self._path.glob(f"*/{blob_id}")
        if (content := edit(file.read_bytes())) is None:
            file.unlink()
        else:
            file.write_bytes(content)

    def add(self, directory, blob_id):
        (self._path / directory).mkdir(exist_ok=True)
        (self._path / directory / blob_id).write_bytes(b"stray")

    @contextmanager
    def make_unavailable(self):
        """Simulate an unmounted disk, which leaves an empty mount point."""
        moved_path = self._path.rename(self._path.with_name("unmounted"))
        self._path.mkdir()
        yield
        moved_path.replace(self._path)


class BucketStorage:
    def __init__(self, server):
        self._server, self.url = server, server.url

    def blob_ids(self):
        return {path.split("/")[2] for path in self._server.list_paths()} - NON_BLOB_NAMES

    def change(self, blob_id, edit):
        path = min(path for path in self._server.list_paths() if blob_id in path)
        objects = self._server.objects
        if (content := edit(bytes(objects.get(path).bytes()))) is None:
            objects.delete(path)
        else:
            objects.put(path, content)

    def add(self, directory, blob_id):
        self._server.objects.put(f"payloads/{directory}/{blob_id}/0", b"stray")

    @contextmanager
    def make_unavailable(self):
        self._server.kill()
        yield
        self._server.start()


@contextmanager
def open_test_storage(kind, temporary_directory, monkeypatch):
    if kind == "directory":
        yield DirectoryStorage(temporary_directory / "payloads")
        return
    with S3Server() as server:
        for name, value in server.environment_variables.items():
            monkeypatch.setenv(name, value)
        yield BucketStorage(server)


def list_referenced_blob_ids(redis, record="*"):
    """Return the ids of the blobs that one job or dataset references, or that any does."""
    keys = [*redis.keys(f"exemplar:job:{record}"), *redis.keys(f"exemplar:dataset:{record}")]
    fields = (field for key in keys for field in redis.hgetall(key).items())
    return {
        value[1:].decode()
        for name, value in fields
        if name.startswith(b"payload:") and value.startswith(b"@")
    }

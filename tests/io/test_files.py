import threading
from concurrent.futures import ThreadPoolExecutor

from medrot.io.files import atomic


def test_two_threads_can_write_one_file_at_once(tmp_path):
    both = threading.Barrier(2, timeout=30)

    def write(text):
        with atomic(tmp_path / "file") as partial:
            partial.write_text(text)
            both.wait()

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, ["one", "other"]))
    assert [file.read_text() for file in tmp_path.iterdir()] in (["one"], ["other"])

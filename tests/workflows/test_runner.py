import threading

import pytest

from medrot.workflows.runner import reading_ahead


def test_the_next_case_is_read_while_the_caller_works_unless_there_is_no_room():
    begun = {name: threading.Event() for name in ("small", "huge", "bad", "last")}

    def read(name):
        begun[name].set()
        if name == "bad":
            raise ValueError(name)
        return name

    with reading_ahead(list(begun), read, lambda name: name != "huge") as take:
        assert begun["small"].wait(30) and not begun["huge"].is_set()
        assert take() == "small" and begun["huge"].wait(30)
        assert take() == "huge" and not begun["bad"].wait(0.05)
        with pytest.raises(ValueError, match="bad"):
            take()
        assert take() == "last"

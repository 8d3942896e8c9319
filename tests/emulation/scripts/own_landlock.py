"""A Landlock ruleset of the code's own is enforced, or cannot be made."""

import ctypes
import errno

from checking import checked, error_of, libc, write

CREATE_RULESET, RESTRICT_SELF, MAKE_REGULAR_FILE = 444, 446, 1 << 8


def restrict() -> None:
    handled = ctypes.c_uint64(MAKE_REGULAR_FILE)
    ruleset = checked(libc.syscall(CREATE_RULESET, ctypes.byref(handled), ctypes.c_size_t(8), 0))
    checked(libc.syscall(RESTRICT_SELF, ruleset, 0))


if error_of(restrict) is None:
    assert error_of(lambda: write("new", "")) == errno.EACCES
else:
    write("new", "")

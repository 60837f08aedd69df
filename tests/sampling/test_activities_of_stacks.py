"""Stacks as they were seen in real programs, the innermost frame first. `file:` is a function with no symbol."""

import pytest

from rankwatch.records.samples import Activity, Function
from rankwatch.sources.sampling.activities import activity_of, role_of
from rankwatch.sources.sampling.own_code import library_site, own_frame
from rankwatch.sources.sampling.python_lines import read_stacks
from rankwatch.sources.sampling.unwinding import Frame


def frames(stack):
    functions = [Function(name, f"/lib/{file}") for file, _, name in (word.partition(":") for word in stack.split())]
    return [Frame(function, 0, role_of(function), None) for function in functions]


@pytest.mark.parametrize(
    ("activity", "stack"),
    [
        (Activity.MPI, "libc.so.6:writev mca_btl_tcp.so: libmpi.so.40:MPI_Send a:main"),
        (Activity.MPI, "libopen-pal.so.40: libmpi.so.40:MPI_Barrier libhdf5.so.103:H5Fclose a:main"),
        (Activity.MPI, "libc.so.6:sched_yield libucp.so.0: libmpich.so.12:MPI_Wait a:main"),
        (Activity.MPI_FILE, "libmpi.so.40:MPI_Barrier libmpi.so.40:MPI_File_write_all a:main"),
        (Activity.MPI_FILE, "libc.so.6:pwrite mca_fbtl_posix.so: libmpi.so.40:MPI_File_write a:main"),
        (Activity.FILE_CALL, "libc.so.6:__syscall_cancel_arch libc.so.6:fsync a:main"),
        (Activity.FILE, "libc.so.6:malloc libgfortran.so.5: libgfortran.so.5:_gfortran_st_write a:MAIN__"),
        (Activity.FILE, "libc.so.6: libstdc++.so.6:std::ostream::_M_insert a:main"),
        (Activity.OPENING, "libc.so.6:write libgfortran.so.5: libgfortran.so.5:_gfortran_st_close a:MAIN__"),
        (Activity.OPENING, "libc.so.6:malloc libc.so.6:_IO_new_fopen a:main"),
        (Activity.FILE, "libgfortran.so.5: libgfortran.so.5: libgfortran.so.5: a:read_table"),
        (Activity.COMPUTING, "libgfortran.so.5: a:multiply"),
        (Activity.COMPUTING, "a:open a:main"),
        (Activity.COMPUTING, "a:write a:main"),
        (Activity.COMPUTING, "libc.so.6:memcpy a:free_energy a:main"),
        (Activity.COMPUTING, "a:main libgomp.so.1: libc.so.6:"),
        (Activity.COMPUTING, "libgomp.so.1: libgomp.so.1:GOMP_loop_dynamic_next a:main libgomp.so.1:"),
        (Activity.SPINNING, "libomp.so.5: libomp.so.5:__kmpc_barrier a:main"),
        (Activity.SPINNING, "libopenblasp-r0.3.21.so: libc.so.6: libc.so.6:"),
        (Activity.COMPUTING, "libopenblasp-r0.3.21.so: libopenblasp-r0.3.21.so: libc.so.6:"),
        (Activity.COMPUTING, "libopenblasp-r0.3.21.so:"),
        (Activity.GARBAGE_COLLECTION, "libpython3.11.so:visit_decref libpython3.11.so:gc_collect_main"),
        (Activity.GARBAGE_COLLECTION, "python3.11: python3.11: python3.11:_PyObject_GC_New"),
        (Activity.COMPUTING, "python3.11: python3.11:_PyObject_GC_New"),
    ],
)
def test_the_activity_of_a_stack(activity, stack):
    assert activity_of([frame.role for frame in frames(stack)]) is activity


def test_a_call_through_a_library_is_placed_in_the_users_code():
    stack = frames("libfoo.so: libmpi.so.40:MPI_Allreduce libpetsc.so:VecNorm libpetsc.so:KSPSolve a:solve a:main")
    assert (own_frame(stack), library_site(stack, 4)) == (4, 2)
    direct = frames("libmpi.so.40:MPI_Allreduce a:solve a:main")
    assert (own_frame(direct), library_site(direct, 1)) == (1, -1)
    assert own_frame(frames("libopenblas.so.0:dgemm python3.11: libc.so.6:__libc_start_main python3.11:")) == -1


def test_python_stacks_keep_odd_file_names_and_find_the_users_line():
    (stack,) = read_stacks("<module> (/a (b) c;d/run.py:5);dot (/v/site-packages/numpy/core.py:3) 38\nnoise\n", 19)
    assert [(one.name, line) for one, line in stack.frames] == [("dot", 3), ("<module>", 5)]
    assert read_stacks("step (/a/run.py:5);public_api (<__array_function__ internals>:200) 3\n", 19)[0].own == 1
    assert stack.frames[1][0].path == "/a (b) c;d/run.py"
    assert (stack.seconds, stack.own) == (2.0, 1)
